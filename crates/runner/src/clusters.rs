//! Kept clusters: listing them, looking inside them and removing them.

use std::{
    ffi::OsString,
    io::IsTerminal,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use jiff::Timestamp;
use nodeproof_host::{Home, process, write_atomically};
use nodeproof_model::{Cni, EngineKind};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::{
    ApiAccess, Cluster,
    state::{Claim, State},
};
use serde::Serialize;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::{Error, engines::Lease, forwarding};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    pub status: Status,
    pub workers: Vec<String>,
    pub kubernetes: Option<String>,
    pub cni: Option<Cni>,
    pub engine: Option<EngineKind>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Running,
    /// Its control plane or its engine is not running.
    Stopped,
    /// A run is making or probing it.
    InUse,
    /// The run that made it was killed.
    Abandoned,
    Unreadable,
}

pub async fn list(home: &Home) -> Result<Vec<Listed>> {
    let mut clusters = Vec::new();
    for name in State::names(home)? {
        let state = State::load(home, &name).ok().flatten();
        let status = match &state {
            None => Status::Unreadable,
            Some(_) if Claim::is_held(home, &name)? => Status::InUse,
            Some(state) if !state.kept => Status::Abandoned,
            Some(state) if is_running(home, state).await.unwrap_or(false) => Status::Running,
            Some(_) => Status::Stopped,
        };
        let state = state.as_ref();
        clusters.push(Listed {
            name,
            status,
            workers: state.map(|state| state.plan.worker_names()).unwrap_or_default(),
            kubernetes: state.and_then(|state| state.environment.kubernetes.clone()),
            cni: state.and_then(|state| state.environment.cni),
            engine: state.map(|state| state.engine),
            created_at: state.map(|state| state.created_at),
        });
    }
    Ok(clusters)
}

async fn is_running(home: &Home, state: &State) -> Result<bool> {
    // Asking must not start an engine.
    if state.engine == EngineKind::Private && !PrivateEngine::is_running(home).await? {
        return Ok(false);
    }
    let opened = Opened::of(home, state).await?;
    let running = opened.cluster.control_plane().is_running().await;
    opened.close().await.and(running)
}

pub(crate) fn load(home: &Home, name: &str) -> Result<State, Error> {
    match State::load(home, &nodeproof_plan::cluster_name(name)?)? {
        Some(state) => Ok(state),
        None => Err(Error::Usage(match State::names(home)?.as_slice() {
            [] => format!("there is no cluster {name}; `e2e --keep --name {name}` makes one"),
            names => format!("there is no cluster {name}; there are {}", names.join(", ")),
        })),
    }
}

pub(crate) fn claim(home: &Home, name: &str) -> Result<(State, Claim), Error> {
    // Before, so that no directory is made for a name that has no cluster; after, so that it is current.
    load(home, name)?;
    let claim = Claim::take(home, name)?.with_context(|| format!("another nodeproof is using cluster {name}"))?;
    Ok((load(home, name)?, claim))
}

pub async fn down(home: &Home, name: &str) -> Result<(), Error> {
    let (state, claim) = claim(home, name)?;
    Ok(remove(home, &state, &claim).await?)
}

pub(crate) async fn remove(home: &Home, state: &State, claim: &Claim) -> Result<()> {
    let opened = Opened::of(home, state).await?;
    dismantle(home, &opened.cluster, claim).await.and(opened.close().await)
}

/// The state outlives a teardown that fails, so that a later command can try again.
pub(crate) async fn dismantle(home: &Home, cluster: &Cluster, claim: &Claim) -> Result<()> {
    let stopped = forwarding::stop(claim.directory()).await;
    let removed = async {
        cluster.tear_down(claim.directory()).await?;
        nodeproof_offline::clear_cut_builds(home, &cluster.engine).await
    };
    removed.await.and(stopped).and_then(|()| claim.forget())
}

/// A cluster together with a hold on its engine.
#[must_use = "call `close`, or a private engine may keep running"]
pub struct Opened {
    pub cluster: Cluster,
    lease: Lease,
}

impl Opened {
    pub async fn named(home: &Home, name: &str) -> Result<Opened, Error> {
        Ok(Opened::of(home, &load(home, name)?).await?)
    }

    pub(crate) async fn of(home: &Home, state: &State) -> Result<Opened> {
        let lease = Lease::of(home, state).await?;
        Ok(Opened { cluster: Cluster::new(lease.engine().clone(), state.plan.clone(), &state.id), lease })
    }

    pub async fn close(self) -> Result<()> {
        drop(self.cluster);
        self.lease.close().await
    }

    /// Runs a command in a node, on our own standard streams, and gives its exit status.
    pub async fn exec(&self, node: &str, command: &[OsString], cancel: &CancellationToken) -> Result<u8, Error> {
        let node = nodeproof_plan::node_name(&self.cluster.plan, node)?;
        self.check_running(&node).await?;
        let terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut docker = self.cluster.engine.cli();
        docker.args(["exec", "--interactive"]).args(terminal.then_some("--tty")).arg(node).args(command);
        Ok(pass_through(&mut docker, cancel).await?)
    }

    /// Runs kubectl on this machine, so that it sees the user's files, and gives its exit status.
    pub async fn kubectl(&self, home: &Home, arguments: &[OsString], cancel: &CancellationToken) -> Result<u8, Error> {
        self.check_running(&self.cluster.plan.control_plane()).await?;
        let kubectl = Kubectl::of(home, &self.cluster).await?;
        Ok(pass_through(kubectl.configure(Command::new(&kubectl.program).args(arguments)), cancel).await?)
    }

    /// An administrator's kubeconfig that works for as long as the cluster does.
    pub async fn kubeconfig(&self, home: &Home) -> Result<serde_json::Value> {
        self.check_running(&self.cluster.plan.control_plane()).await?;
        Ok(serde_json::json!(forwarding::kubeconfig(home, &self.cluster).await?))
    }

    async fn check_running(&self, node: &str) -> Result<()> {
        ensure!(self.cluster.engine.node(node).is_running().await?, "the container {node} is not running");
        Ok(())
    }
}

/// A kubectl, and a kubeconfig that works while this value lives.
pub(crate) struct Kubectl {
    program: PathBuf,
    scratch: tempfile::TempDir,
    _access: ApiAccess,
}

impl Kubectl {
    pub async fn of(home: &Home, cluster: &Cluster) -> Result<Kubectl> {
        let (program, access) = tokio::try_join!(kubectl_program(home, cluster), cluster.dial())?;
        let scratch = tempfile::tempdir().context("making a directory for the kubeconfig")?;
        let kubeconfig = serde_json::json!(access.kubeconfig).to_string();
        write_atomically(&scratch.path().join("kubeconfig"), kubeconfig.as_bytes(), 0o600)?;
        Ok(Kubectl { program, scratch, _access: access })
    }

    /// Where the program is, unless it is the user's own.
    pub fn directory(&self) -> Option<&Path> {
        self.program.parent().filter(|directory| directory.is_absolute())
    }

    /// Points a command at the cluster, and away from the user's own kubeconfig and cache.
    pub fn configure<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .env("KUBECONFIG", self.scratch.path().join("kubeconfig"))
            .env("KUBECACHEDIR", self.scratch.path().join("cache"))
    }
}

/// The control plane's own, which has no version skew, where it can run here. Otherwise the user's.
async fn kubectl_program(home: &Home, cluster: &Cluster) -> Result<PathBuf> {
    if !cfg!(target_os = "linux") {
        return Ok("kubectl".into());
    }
    let (source, version) =
        (format!("{}:/usr/bin/kubectl", cluster.plan.control_plane()), cluster.kubernetes_version().await?);
    let copy = |directory: PathBuf| async move {
        let mut docker = cluster.engine.cli();
        docker.args(["cp", "--follow-link", &source]).arg(directory.join("kubectl"));
        process::output(&mut docker, Duration::from_secs(120)).await.map(drop)
    };
    Ok(home.cached(&format!("kubectl-{version}"), copy).await?.join("kubectl"))
}

/// This wait alone has no deadline: the command is the user's, and may be a shell.
async fn pass_through(command: &mut Command, cancel: &CancellationToken) -> Result<u8> {
    let program = command.as_std().get_program().display().to_string();
    let mut child = command.kill_on_drop(true).spawn().with_context(|| format!("cannot start {program}"))?;
    // Ctrl-C reaches the child as well, so it gets a moment to end by itself.
    let given_up = async {
        cancel.cancelled().await;
        tokio::time::sleep(Duration::from_secs(2)).await;
    };
    tokio::select! {
        status = child.wait() => {
            let status = status?;
            Ok(status.code().or(status.signal().map(|signal| 128 + signal)).and_then(|code| code.try_into().ok()).unwrap_or(1))
        }
        () = given_up => Ok(130),
    }
}
