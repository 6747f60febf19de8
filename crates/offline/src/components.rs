//! The images that kubeadm expects a node to have, under the names that it expects.

use std::{fs::File, io::Seek, path::Path};

use anyhow::{Context, Result};
use nodeproof_host::archive::{Layer, Writer};
use serde_json::json;

use crate::debian::{Recipe, is_useful};

pub(crate) const TOOLS: Recipe =
    Recipe { variant: "extract", packages: "base-files,etcd-server,catatonit,iptables,nftables,conntrack" };
/// Debian's etcd is 3.5. Under kubeadm's default tag it would be given flags that only 3.6 knows.
pub(crate) const ETCD_TAG: &str = "3.5.16-0";
pub(crate) const IPTABLES: &str = "xtables-nft-multi";

pub(crate) fn iptables_links() -> impl Iterator<Item = String> {
    let suffixes = ["", "-save", "-restore"];
    ["iptables", "ip6tables"]
        .into_iter()
        .flat_map(move |name| suffixes.map(|suffix| format!("usr/sbin/{name}{suffix}")))
}

/// An archive of every image in `names`, from the programs in `programs` and the tar file `tools`.
pub(crate) fn archive(names: &[String], programs: &Path, tools: &Path, scratch: &Path) -> Result<File> {
    let mut writer = Writer::new(tempfile::tempfile_in(scratch)?, "amd64");
    for name in names {
        let (repository, _) =
            name.rsplit_once(':').with_context(|| format!("kubeadm lists {name}, which has no tag"))?;
        let program = repository.rsplit('/').next().unwrap_or_default();
        let (mut layer, mut tag) = (Layer::new(scratch)?, name.clone());
        let mut entrypoint = vec![program];
        let is_etcd = |path: &Path| path.to_string_lossy().starts_with("usr/bin/etcd");
        match program {
            "pause" => {
                layer.extend(tools, |path| path == "usr/bin/catatonit")?;
                entrypoint = vec!["/usr/bin/catatonit", "-P"];
            }
            "etcd" => {
                layer.extend(tools, |path| is_useful(path) && (path == "usr/bin/etcd" || !is_etcd(path)))?;
                tag = format!("{repository}:{ETCD_TAG}");
            }
            _ => {
                if program == "kube-proxy" {
                    layer.extend(tools, |path| is_useful(path) && !is_etcd(path))?;
                    iptables_links().try_for_each(|link| layer.symlink(&link, IPTABLES))?;
                } else {
                    // conda-forge's builds use no library, but are position-independent and need the loader.
                    layer.extend(tools, |path| path == "lib64" || path.ends_with("ld-linux-x86-64.so.2"))?;
                }
                layer.program(&format!("usr/local/bin/{program}"), &programs.join(program))?;
            }
        }
        writer.image(
            &tag,
            json!({ "Entrypoint": entrypoint, "Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"] }),
            layer,
        )?;
    }
    let mut file = writer.finish()?;
    file.rewind()?;
    Ok(file)
}
