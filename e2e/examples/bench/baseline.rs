//! What a careful engineer does without nodeproof: kind, then a pod network, then a script.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nodeproof_e2e::plain::{Plain, docker};
use nodeproof_host::{
    Home,
    archive::{self, Layer, Writer},
    process,
};
use nodeproof_model::{Cni, Plan, Version};
use nodeproof_offline::{Recipe, node_image};
use nodeproof_provision::{Cluster, Engine, network::routed};
use serde_json::{Value, json};

use crate::figures::Cost;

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
    /// A control plane alone.
    bare: Plain,
    script: PathBuf,
    plan: Plan,
    /// Calico's manifest, with the settings that make it test the same paths as nodeproof's.
    manifest: Option<String>,
}

impl Baseline {
    /// Its node image is nodeproof's with BusyBox in it too, so that it has nothing to load either.
    pub async fn prepare(engine: &Engine, script: &Path, busybox: &Path, calico: Option<&Calico>) -> Result<Baseline> {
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
        let bare = Plain::prepare(engine, NAME, &image, 0, json!({})).await?;
        let manifest = calico.map(|calico| configure(&std::fs::read_to_string(&calico.manifest)?)).transpose()?;
        Ok(Baseline { plain, bare, script: script.into(), plan, manifest })
    }

    pub fn cni(&self) -> Cni {
        if self.manifest.is_some() { Cni::Calico } else { Cni::Routed }
    }

    /// Gives the cost until kind has ended, and until the script has. Removing the cluster is not counted.
    pub async fn run(&self) -> Result<(Cost, Cost)> {
        let plain = &self.plain;
        let timed = Cost::of(async {
            let ((), kind) = Cost::of(plain.create()).await?;
            match &self.manifest {
                Some(manifest) => plain.apply(manifest).await?,
                None => {
                    let cluster = Cluster::new(plain.engine.clone(), self.plan.clone(), "");
                    routed::install(&cluster, &cluster.dial().await?.client).await?;
                }
            }
            process::output(plain.command(&self.script)?.arg(BUSYBOX), LIMIT).await.map(|_| kind)
        });
        let timed = timed.await;
        plain.delete().await.and(timed)
    }

    /// The script on another cluster.
    pub async fn check(&self, kubeconfig: &Path) -> Result<Cost> {
        let mut script = self.plain.command(&self.script)?;
        Ok(Cost::of(process::output(script.env("KUBECONFIG", kubeconfig).arg(BUSYBOX), LIMIT)).await?.1)
    }

    /// Until they are ready, in a namespace that exists, without the scheduler.
    pub async fn pod_on_each_worker(&self, kubeconfig: &Path, workers: &[String]) -> Result<Cost> {
        let pod = |node: &String| {
            let container = json!({ "name": "idle", "image": BUSYBOX, "command": ["sleep", "600"] });
            let spec = json!({ "nodeName": node, "terminationGracePeriodSeconds": 1, "containers": [container] });
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": node }, "spec": spec }).to_string()
        };
        std::fs::write(self.plain.path("pods.json"), String::from_iter(workers.iter().map(pod)))?;
        let kubectl = async |verb| {
            self.plain.kubectl(&format!("--kubeconfig {} {verb} -f pods.json", kubeconfig.display())).await
        };
        let ((), cost) = Cost::of(async {
            kubectl("create").await?;
            kubectl("wait --for condition=Ready --timeout 2m").await.map(drop)
        })
        .await?;
        kubectl("delete").await.map(|_| cost)
    }

    /// With kind's settings, on a node that is running and has its images.
    pub async fn kubeadm_init(&self, rounds: usize) -> Result<Vec<Cost>> {
        let node = format!("{NAME}-control-plane");
        let kubeadm =
            async |words: &[&str]| docker(&self.bare.engine, &[&["exec", &node, "kubeadm"], words].concat()).await;
        let timed = async {
            self.bare.create().await?;
            let mut all = Vec::new();
            for _ in 0..rounds {
                kubeadm(&["reset", "--force"]).await?;
                all.push(
                    Cost::of(kubeadm(&["init", "--config=/kind/kubeadm.conf", "--skip-phases=preflight"])).await?.1,
                );
            }
            Ok(all)
        };
        let timed = timed.await;
        self.bare.delete().await.and(timed)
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
