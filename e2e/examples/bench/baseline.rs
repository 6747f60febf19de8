//! What a careful engineer does without nodeproof: kind, then a pod network, then a script.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nodeproof_e2e::plain::Plain;
use nodeproof_host::{
    Home,
    archive::{self, Layer, Writer},
    process,
};
use nodeproof_model::{Cni, Plan, Version};
use nodeproof_offline::{Recipe, node_image};
use nodeproof_provision::{Cluster, Engine, network::routed};
use serde_json::{Value, json};

pub const BUSYBOX: &str = "localhost/busybox:bench";
pub const NAME: &str = "bench-plain";
const LIMIT: Duration = Duration::from_secs(10 * 60);

/// The files that Calico is installed from.
pub struct Calico {
    pub manifest: PathBuf,
    pub images: PathBuf,
}

pub async fn write_busybox(path: &Path) -> Result<()> {
    let mut layer = Layer::new(&std::env::temp_dir())?;
    let packages = Recipe { variant: "extract", packages: "busybox-static" }.tar(&Home::locate()?).await?;
    layer.extend(&packages, |path| path == "usr/bin/busybox")?;
    for applet in ["sh", "mkdir", "hostname", "httpd", "wget", "nc", "nslookup", "seq", "sleep"] {
        layer.symlink(&format!("usr/bin/{applet}"), "busybox")?;
    }
    let mut writer = Writer::new(std::fs::File::create(path)?, "amd64");
    writer.image(BUSYBOX, json!({ "Env": ["PATH=/usr/bin"] }), layer)?;
    writer.finish().map(drop)
}

pub struct Baseline {
    plain: Plain,
    plan: Plan,
    /// Calico's manifest, with the settings that make it test the same paths as nodeproof's.
    manifest: Option<String>,
}

impl Baseline {
    /// Its node image is nodeproof's with BusyBox in it too, so that it has nothing to load either.
    pub async fn prepare(engine: &Engine, busybox: &Path, calico: Option<&Calico>) -> Result<Baseline> {
        let flags = nodeproof_plan::Flags { cluster: NAME.to_owned(), ..Default::default() };
        let plan = nodeproof_plan::resolve(&Default::default(), &flags, &Default::default(), &[])?.plan;
        let (home, version): (_, Version) = (Home::locate()?, plan.kubernetes);
        let archives: Vec<PathBuf> =
            calico.map(|calico| calico.images.clone()).into_iter().chain([busybox.into()]).collect();
        let listed = archives.iter().map(|path| archive::list(path)).collect::<Result<Vec<_>>>()?.concat();
        let lines = listed.iter().map(archive::Listed::line).collect::<Vec<_>>().join("\n");
        let base = node_image::obtain(&home, engine, version).await?;
        let image = node_image::extend(&home, engine, &base, &archives, &lines).await?.reference;

        let config = json!({ "networking": { "podSubnet": plan.pod_range } });
        let plain = Plain::prepare(engine, NAME, &image, plan.workers.len(), config).await?;
        let manifest = calico.map(|calico| configure(&std::fs::read_to_string(&calico.manifest)?)).transpose()?;
        Ok(Baseline { plain, plan, manifest })
    }

    pub fn cni(&self) -> Cni {
        if self.manifest.is_some() { Cni::Calico } else { Cni::Routed }
    }

    /// Gives the seconds until kind has ended, and until the script has. Removing the cluster is not counted.
    pub async fn run(&self, script: &Path) -> Result<(f64, f64)> {
        let (plain, start) = (&self.plain, Instant::now());
        let timed = async {
            plain.create().await?;
            let kind = start.elapsed();
            match &self.manifest {
                Some(manifest) => plain.apply(manifest).await?,
                None => {
                    let cluster = Cluster::new(plain.engine.clone(), self.plan.clone(), "");
                    routed::install(&cluster, &cluster.dial().await?.client).await?;
                }
            }
            process::output(plain.command(script)?.arg(BUSYBOX), LIMIT).await?;
            Ok((kind.as_secs_f64(), start.elapsed().as_secs_f64()))
        };
        let timed = timed.await;
        plain.delete().await.and(timed)
    }

    /// The seconds that the script takes on another cluster.
    pub async fn check(&self, script: &Path, kubeconfig: &Path) -> Result<f64> {
        let start = Instant::now();
        process::output(self.plain.command(script)?.env("KUBECONFIG", kubeconfig).arg(BUSYBOX), LIMIT).await?;
        Ok(start.elapsed().as_secs_f64())
    }
}

fn configure(published: &str) -> Result<String> {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut objects: Vec<Value> = serde_saphyr::from_multiple_with_options(published, options)?;
    objects.retain(|object| !object.is_null());
    let agent = objects.iter_mut().find(|object| object["kind"] == "DaemonSet").context("it has no DaemonSet")?;
    let variables =
        agent["spec"]["template"]["spec"]["containers"][0]["env"].as_array_mut().context("it has no env")?;
    for (name, value) in [
        ("CALICO_IPV4POOL_VXLAN", "Always"),
        ("IP_AUTODETECTION_METHOD", "kubernetes-internal-ip"),
        ("FELIX_USAGEREPORTINGENABLED", "false"),
    ] {
        variables.retain(|variable| variable["name"] != name);
        variables.push(json!({ "name": name, "value": value }));
    }
    Ok(json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string())
}
