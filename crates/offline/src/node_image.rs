//! A node image that kind takes in place of `kindest/node`.

use std::{fs::File, path::Path, time::Duration};

use anyhow::{Context, Result};
use nodeproof_host::{
    Home, Lock,
    archive::{Layer, Writer},
    blocking, conda, process, sha256,
};
use nodeproof_model::{Image, Version};
use nodeproof_provision::{Engine, images, kind::KUBEADM_PATCH_LABEL, volumes};
use serde_json::json;
use tokio::process::Command;

use crate::{
    components::{self, ETCD_TAG, TOOLS},
    debian::{Recipe, is_useful},
};

const SYSTEM: Recipe = Recipe {
    variant: "minbase",
    packages: "systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,iptables,nftables,conntrack,\
               ipset,iproute2,mount,kmod,procps,ca-certificates",
};
/// The patch release that conda-forge has of each minor.
const PATCHES: [(u16, u16); 4] = [(34, 3), (33, 4), (32, 3), (31, 4)];
const COREDNS: &str = "coredns=1.8.4";
/// Raise it with any change to the code that assembles the image, or engines will keep the old one.
const REVISION: u32 = 2;
const ENTRYPOINT: &str = r#"["/usr/local/bin/entrypoint", "/sbin/init"]"#;
const LIMIT: Duration = Duration::from_secs(10 * 60);

/// Path, mode and content. `@PAUSE@` and `@STATIC@` in the content are filled in.
const FILES: [(&str, u32, &str); 6] = [
    ("usr/local/bin/entrypoint", 0o755, include_str!("../assets/entrypoint.sh")),
    ("usr/local/bin/kubelet-cgroups", 0o755, include_str!("../assets/kubelet-cgroups.sh")),
    ("usr/local/bin/finish-image", 0o755, include_str!("../assets/finish-image.sh")),
    ("etc/containerd/config.toml", 0o644, include_str!("../assets/containerd.toml")),
    ("etc/systemd/system/kubelet.service", 0o644, include_str!("../assets/kubelet.service")),
    ("kind/manifests/default-storage.yaml", 0o644, include_str!("../assets/default-storage.yaml")),
];

/// The image for a version. It is built if the engine does not have it yet.
pub async fn obtain(home: &Home, engine: &Engine, version: Version) -> Result<Image> {
    crate::check_platform()?;
    let known = PATCHES.iter().find(|(minor, _)| *minor == version.minor).map(|(_, patch)| *patch);
    let patch = version.patch.or(known).with_context(|| format!("no packages of Kubernetes {version} are known"))?;
    let version = Version { patch: Some(patch), ..version };
    let recipe = format!("{REVISION} {} {} {COREDNS} {FILES:?}", SYSTEM.key(), TOOLS.key());
    let tag = format!("v{version}-{}", &sha256(recipe)[..12]);
    let reference = format!("localhost/nodeproof-node:{tag}");

    let _lock = Lock::wait(&home.cache("locks")?.join(format!("node-{tag}")), 4 * LIMIT).await?;
    if images::find(engine, &reference).await?.is_none() {
        build(home, engine, version, &reference, &format!("nodeproof-build-{tag}")).await?;
    }
    Ok(Image { id: images::find(engine, &reference).await?, reference, source: "packages".to_owned() })
}

async fn build(home: &Home, engine: &Engine, version: Version, reference: &str, builder: &str) -> Result<()> {
    let mut packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={version}")).to_vec();
    packages.push(COREDNS.to_owned());
    let (system, tools, programs) =
        tokio::try_join!(SYSTEM.tar(home), TOOLS.tar(home), conda::install(home, &packages))?;

    let mut list = Command::new(programs.join("kubeadm"));
    list.args(["config", "images", "list", "--kubernetes-version", &format!("v{version}")]);
    let names: Vec<String> = process::output(&mut list, LIMIT).await?.lines().map(str::to_owned).collect();

    let base = format!("{reference}-base");
    let scratch = tempfile::tempdir_in(home.cache("scratch")?)?;
    let (directory, base_tag) = (scratch.path().to_owned(), base.clone());
    let components = blocking(move || {
        let pause = names.iter().find(|name| name.contains("/pause:")).context("kubeadm lists no pause image")?;
        write_base(&directory, &base_tag, &system, &programs, version, pause)?;
        components::archive(&names, &programs, &tools, &directory)
    });
    let components = components.await?;
    images::load_into_engine(engine, &scratch.path().join("base.tar")).await?;

    let docker = async |arguments: &[&str]| process::output(engine.cli().args(arguments), LIMIT).await;
    docker(&["rm", "--force", builder]).await?;
    // It removes itself in the end, should this process not get to do so.
    let lifetime = LIMIT.as_secs().to_string();
    docker(&[
        "run",
        "--detach",
        "--rm",
        "--privileged",
        "--network=none",
        "--name",
        builder,
        "--entrypoint=sleep",
        &base,
        &lifetime,
    ])
    .await?;
    let finish = async {
        engine.node(builder).feed(&["finish-image"], components, LIMIT).await?;
        docker(&["commit", "--change", &format!("ENTRYPOINT {ENTRYPOINT}"), "--change", "CMD []", builder, reference])
            .await
    };
    let finished = finish.await;
    docker(&["rm", "--force", builder]).await?;
    docker(&["image", "rm", &base]).await?;
    finished.map(drop)
}

/// Writes `base.tar`: the image before the component images are imported into it.
fn write_base(
    directory: &Path,
    tag: &str,
    system: &Path,
    programs: &Path,
    version: Version,
    pause: &str,
) -> Result<()> {
    let mut layer = Layer::new(directory)?;
    layer.extend(system, |path| is_useful(path) && FILES.iter().all(|(ours, ..)| path != *ours))?;
    for program in ["kubeadm", "kubelet", "kubectl"] {
        layer.program(&format!("usr/bin/{program}"), &programs.join(program))?;
    }
    for (path, mode, content) in FILES {
        layer.file(path, mode, content.replace("@PAUSE@", pause).replace("@STATIC@", volumes::LABEL).as_bytes())?;
    }
    layer.file("kind/version", 0o644, format!("v{version}\n").as_bytes())?;

    let patch = json!({ "kind": "ClusterConfiguration", "etcd": { "local": { "imageTag": ETCD_TAG } } });
    let config = json!({
        "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "container=docker"],
        "StopSignal": "SIGRTMIN+3",
        "Labels": { KUBEADM_PATCH_LABEL: patch.to_string() },
    });
    let mut writer = Writer::new(File::create(directory.join("base.tar"))?, "amd64");
    writer.image(tag, config, layer)?;
    writer.finish().map(drop)
}
