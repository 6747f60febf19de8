//! Clusters that plain `kind create cluster` makes, with no help from nodeproof.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nodeproof_host::{Home, process};
use nodeproof_provision::{
    Engine,
    cluster::kind::{KUBEADM_PATCH_LABEL, Kind},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

const LIMIT: Duration = Duration::from_secs(10 * 60);

/// It has a network of its own, so that nothing of kind's stays on the engine after [`Plain::delete`].
pub struct Plain {
    pub name: String,
    pub engine: Engine,
    kind: PathBuf,
    image: String,
    directory: TempDir,
}

/// A command that runs where the engine publishes ports, and whose `docker` reaches that engine.
pub fn beside(engine: &Engine, program: &Path) -> Command {
    let Some(namespace) = engine.network_namespace() else { return engine.command(program) };
    let mut command = engine.command(Path::new("nsenter"));
    command.arg(format!("--net={}", namespace.display())).arg(program);
    command
}

pub async fn docker(engine: &Engine, arguments: &[&str]) -> Result<String> {
    process::output(engine.cli().args(arguments), LIMIT).await
}

impl Plain {
    /// Writes kind's configuration and gets kubectl out of the image. It creates nothing.
    pub async fn prepare(engine: &Engine, name: &str, image: &str, workers: usize, mut config: Value) -> Result<Plain> {
        let (kind, directory) = (Kind::locate(&Home::locate()?).await?.program().to_owned(), tempfile::tempdir()?);
        let format = format!("--format={{{{index .Config.Labels \"{KUBEADM_PATCH_LABEL}\"}}}}");
        let needed = docker(engine, &["image", "inspect", &format, image]).await.unwrap_or_default();
        let mut patches = config["kubeadmConfigPatches"].as_array().cloned().unwrap_or_default();
        patches.extend(needed.starts_with('{').then(|| json!(needed)));
        let roles = ["control-plane"].into_iter().chain(std::iter::repeat_n("worker", workers));
        config["nodes"] = roles.map(|role| json!({ "role": role })).collect();
        config["kubeadmConfigPatches"] = patches.into();
        (config["kind"], config["apiVersion"]) = (json!("Cluster"), json!("kind.x-k8s.io/v1alpha4"));
        config["networking"]["disableDefaultCNI"] = true.into();
        fs::write(directory.path().join("kind.json"), config.to_string())?;

        let donor = docker(engine, &["create", image]).await?;
        let kubectl = directory.path().join("kubectl").display().to_string();
        let copied =
            docker(engine, &["cp", "--follow-link", &format!("{}:/usr/bin/kubectl", donor.trim()), &kubectl]).await;
        engine.remove_container(donor.trim()).await.and(copied)?;
        Ok(Plain { name: name.to_owned(), engine: engine.clone(), kind, image: image.to_owned(), directory })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// With `KUBECONFIG` set, and kubectl on `PATH`.
    pub fn command(&self, program: &Path) -> Result<Command> {
        let mut command = beside(&self.engine, program);
        let path = command.as_std().get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
        let path = [self.path("")].into_iter().chain(std::env::split_paths(path.context("there is no PATH")?));
        let path = std::env::join_paths(path)?;
        command.env("PATH", path).env("KUBECONFIG", self.path("kubeconfig")).env("KUBECACHEDIR", self.path("cache"));
        command.env("KIND_EXPERIMENTAL_DOCKER_NETWORK", &self.name).current_dir(self.path(""));
        Ok(command)
    }

    pub async fn create(&self) -> Result<()> {
        let arguments = ["create", "cluster", "--name", &self.name, "--image", &self.image, "--config", "kind.json"];
        process::output(self.command(&self.kind)?.args(arguments), LIMIT).await.map(drop)
    }

    /// The words of `line` are separated by spaces.
    pub async fn kubectl(&self, line: &str) -> Result<String> {
        process::output(self.command(&self.path("kubectl"))?.args(line.split_whitespace()), LIMIT).await
    }

    pub async fn apply(&self, manifest: &str) -> Result<()> {
        fs::write(self.path("manifest.yaml"), manifest)?;
        self.kubectl("apply --server-side --force-conflicts --filename manifest.yaml").await.map(drop)
    }

    pub async fn delete(&self) -> Result<()> {
        process::output(self.command(&self.kind)?.args(["delete", "cluster", "--name", &self.name]), LIMIT).await?;
        docker(&self.engine, &["network", "rm", "--force", &self.name]).await.map(drop)
    }
}
