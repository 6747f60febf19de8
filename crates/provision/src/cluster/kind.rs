//! The real kind binary, and the control plane that it makes.

use std::{
    env::consts::{ARCH, OS},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use nodeproof_host::{Home, Lock, conda, download, process, retry};
use nodeproof_model::CONTROL_PLANE_ROLE;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::{
    ApiAccess, Cluster,
    cluster::{containers::KIND_LOCK, tuning},
    optional,
};

const VERSION: &str = "0.31.0";
/// The release's binaries: the platform as Rust names it and as kind does, and the SHA-256.
const RELEASES: [(&str, &str, &str, &str); 4] = [
    ("linux", "x86_64", "linux-amd64", "eb244cbafcc157dff60cf68693c14c9a75c4e6e6fedaf9cd71c58117cb93e3fa"),
    ("linux", "aarch64", "linux-arm64", "8e1014e87c34901cc422a1445866835d1e666f2a61301c27e722bdeab5a1f7e4"),
    ("macos", "x86_64", "darwin-amd64", "a8b3cf77b2ad77aec5bf710d1a2589d9117576132af812885cad41e9dede4d4e"),
    ("macos", "aarch64", "darwin-arm64", "88bf554fe9da6311c9f8c2d082613c002911a476f6b5090e9420b35d84e70c5c"),
];
/// conda-forge builds its own binary. This is its linux-64 build, and that binary's SHA-256.
const CONDA: (&str, &str) = ("ha770c72_0", "50dc90e2d610c7caea6d77cadf59682ef22ecae2903fa1fa8ad3803333f026e4");

/// A node image may carry, under this label, a patch that kubeadm's configuration needs to suit it.
pub const KUBEADM_PATCH_LABEL: &str = "nodeproof.kubeadm-patch";

const LIMIT: Duration = Duration::from_mins(6);

/// What kind exports, in the cluster's directory.
const KUBECONFIG: &str = "kubeconfig";

#[derive(Clone)]
pub struct Kind {
    program: PathBuf,
    source: &'static str,
}

impl Kind {
    /// Takes the pinned version from PATH, from its release or from conda-forge.
    pub async fn locate(home: &Home) -> Result<Kind> {
        // A future does nothing until it is awaited, so a later source is touched only if need be.
        let mut sources = [
            ("PATH", on_path().boxed()),
            ("its release", from_release(home).boxed()),
            ("conda-forge", from_conda(home).boxed()),
        ];
        if conda::is_installed(home, &conda_package()) {
            sources.swap(1, 2);
        }
        let mut reasons = String::new();
        for (source, program) in sources {
            match program.await {
                Ok(program) => return Ok(Kind { program, source }),
                Err(error) => reasons += &format!("\nfrom {source}: {error:#}"),
            }
        }
        bail!("kind v{VERSION} cannot be had; put it on PATH{reasons}")
    }

    pub fn program(&self) -> &Path {
        &self.program
    }

    pub fn describe(&self) -> String {
        format!("v{VERSION} from {}", self.source)
    }

    /// Makes the control plane. kind's kubeconfig goes in `directory`, never in the user's.
    pub async fn create(&self, cluster: &Cluster, config: &Value, image: &str, directory: &Path) -> Result<()> {
        let labels = cluster.engine.docker.inspect_image(image).await?.config.and_then(|config| config.labels);
        let patch = labels.and_then(|mut labels| labels.remove(KUBEADM_PATCH_LABEL));
        let config_file = directory.join("kind.json");
        let mut config = with_image(config.clone(), image, patch, cluster.plan.kubernetes);
        for mount in config.pointer_mut("/nodes/0/extraMounts").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(Value::String(path)) = mount.get_mut("hostPath") {
                *path = cluster.engine.host_path(path);
            }
        }
        std::fs::write(&config_file, config.to_string())?;

        let mut command = cluster.engine.command(&self.program);
        command.args(["create", "cluster", "--retain", "--name", &cluster.plan.cluster]);
        command.arg("--config").arg(config_file).arg("--kubeconfig").arg(directory.join(KUBECONFIG));
        command.env("KIND_EXPERIMENTAL_PROVIDER", "docker").env("KIND_EXPERIMENTAL_DOCKER_NETWORK", cluster.network());

        // Were kind ended during its `docker run`, the container could appear after teardown has
        // looked for it. So when no one waits for kind any more, it lives until that container exists.
        let abandoned = CancellationToken::new();
        let _on_drop = abandoned.clone().drop_guard();
        let node = cluster.control_plane();
        let (child, group) = process::spawn_with(&mut command, Lock::for_child(&directory.join(KIND_LOCK))?)?;
        let run = async move {
            let may_end = async {
                abandoned.cancelled().await;
                retry(Duration::from_secs(30), "waiting for the container", || async {
                    optional(node.docker.inspect_container(&node.name, None).await)?.context("it does not exist")
                })
                .await
            };
            tokio::select! {
                outcome = process::finish("kind", child, group, LIMIT) => outcome.map(drop),
                _ = may_end => Ok(()),
            }
        };
        cluster.creating.spawn(run).await?
    }
}

/// Waits until workers may join, which is before kind has ended. Gives a way to the API server.
///
/// After kubeadm, kind takes the control plane's taint off all nodes, and would fail on one that never had it.
pub async fn await_untainted(cluster: &Cluster) -> Result<ApiAccess> {
    let access = cluster.dial().await?;
    let (api, name) = (Api::<Node>::all(access.client.clone()), cluster.plan.control_plane());
    let look = || async {
        let node = api.get(&name).await?;
        // kubeadm gives it the label and the taint at once.
        ensure!(node.labels().contains_key(CONTROL_PLANE_ROLE), "it is not marked as a control plane");
        let taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        ensure!(taints.iter().all(|taint| taint.key != CONTROL_PLANE_ROLE), "it has its taint");
        Ok(())
    };
    retry(LIMIT, "waiting for kind", look).await.map(|()| access)
}

/// Package managers build kind themselves, so here the version decides and not a checksum.
async fn on_path() -> Result<PathBuf> {
    let program = which::which("kind").map_err(|_| anyhow!("there is none"))?;
    let version = process::output(Command::new(&program).args(["version", "--quiet"]), Duration::from_secs(10)).await?;
    ensure!(version.trim() == VERSION, "{} is version {}", program.display(), version.trim());
    Ok(program)
}

async fn from_release(home: &Home) -> Result<PathBuf> {
    let release = RELEASES.iter().find(|(os, architecture, ..)| (*os, *architecture) == (OS, ARCH));
    let (.., platform, checksum) = release.context("there is none for this platform")?;
    let url = format!("https://github.com/kubernetes-sigs/kind/releases/download/v{VERSION}/kind-{platform}");
    download::pinned(home, &url, checksum).await
}

fn conda_package() -> [String; 1] {
    [format!("kubernetes-kind={VERSION}={}", CONDA.0)]
}

async fn from_conda(home: &Home) -> Result<PathBuf> {
    ensure!((OS, ARCH) == ("linux", "x86_64"), "no build is pinned for this platform");
    let program = conda::install(home, &conda_package()).await?.join("kind");
    ensure!(download::has_checksum(&program, CONDA.1), "{} does not have the pinned checksum", program.display());
    Ok(program)
}

/// Our patches go first, so that the user's have the last word.
fn with_image(mut config: Value, image: &str, of_image: Option<String>, version: nodeproof_model::Version) -> Value {
    config["nodes"][0]["image"] = json!(image);
    let own = config["kubeadmConfigPatches"].as_array().cloned().unwrap_or_default();
    config["kubeadmConfigPatches"] =
        of_image.into_iter().chain([tuning::control_plane(version).to_string()]).map(Value::from).chain(own).collect();
    config
}

/// The kubeconfig that kind exported when it made the cluster.
pub fn exported(directory: &Path) -> Result<kube::config::Kubeconfig> {
    Ok(kube::config::Kubeconfig::read_from(directory.join(KUBECONFIG))?)
}
