//! A Docker engine, as bollard and the docker command both reach it.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use bollard::{Docker, models::SystemInfo};
use nodeproof_host::{process, within};
use tokio::process::Command;

use crate::Node;

/// An engine that takes longer to say hello counts as absent.
const HELLO: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Engine {
    pub(crate) docker: Docker,
    pub(crate) info: Box<SystemInfo>,
    address: String,
    cli: PathBuf,
    /// Where published ports are, if that is not in our own network namespace.
    pub(crate) network_namespace: Option<PathBuf>,
}

impl Engine {
    /// The user's engine: at `address`, or else where their docker command points.
    pub async fn host(address: Option<&str>) -> Result<Engine> {
        let cli = which::which("docker").ok().context("the docker command is not on PATH")?;
        let from_environment = env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty());
        let address = match address.map(str::to_owned).or(from_environment) {
            Some(address) => address,
            None => {
                let mut inspect = Command::new(&cli);
                inspect.args(["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
                process::output(&mut inspect, HELLO).await?.trim().to_owned()
            }
        };
        Engine::connect(&address, &cli, None).await
    }

    pub async fn connect(address: &str, cli: &Path, network_namespace: Option<PathBuf>) -> Result<Engine> {
        let hello = within(HELLO, "waiting for an answer", async {
            let docker = Docker::connect_with_host(address)?;
            let info = docker.info().await.map_err(|error| anyhow!("{}", anyhow::Error::new(error).root_cause()))?;
            Ok((docker, Box::new(info)))
        });
        let (docker, info) = hello.await.with_context(|| format!("no Docker engine answers at {address}"))?;
        if info.os_type.as_deref() != Some("linux") {
            bail!("the engine at {address} does not run Linux containers");
        }
        Ok(Engine { docker, info, address: address.to_owned(), cli: cli.to_owned(), network_namespace })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// False once an engine in a network namespace of its own has stopped, and that namespace with it.
    pub fn is_where_it_was(&self) -> bool {
        self.network_namespace.as_ref().is_none_or(|namespace| namespace.exists())
    }

    pub fn version(&self) -> Option<String> {
        self.info.server_version.clone()
    }

    pub fn kernel(&self) -> Option<String> {
        self.info.kernel_version.clone()
    }

    pub fn cgroup_version(&self) -> Option<String> {
        self.info.cgroup_version.map(|version| version.to_string())
    }

    /// Where the engine keeps containers, on its own machine.
    pub fn data_directory(&self) -> Option<PathBuf> {
        self.info.docker_root_dir.as_ref().map(PathBuf::from)
    }

    pub fn has_containerd_store(&self) -> bool {
        self.info.driver_status.iter().flatten().flatten().any(|word| word.starts_with("io.containerd.snapshotter"))
    }

    /// The nodes' architecture, as images name it.
    pub fn architecture(&self) -> &str {
        match self.info.architecture.as_deref().unwrap_or_default() {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        }
    }

    pub fn node(&self, name: &str) -> Node {
        Node::new(self.docker.clone(), name)
    }

    /// The docker command, pointed at this engine.
    pub fn cli(&self) -> Command {
        self.command(&self.cli)
    }

    /// A command whose own calls to `docker` reach this engine.
    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env("DOCKER_HOST", &self.address).env_remove("DOCKER_CONTEXT");
        let path = env::var_os("PATH").unwrap_or_default();
        let directories = self.cli.parent().map(Path::to_owned).into_iter().chain(env::split_paths(&path));
        command.env("PATH", env::join_paths(directories).unwrap_or(path));
        command
    }
}
