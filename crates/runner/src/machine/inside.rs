//! `exec`, `kubectl` and `kubeconfig`: the user's ways into a kept cluster.

use std::{
    ffi::OsString,
    io::IsTerminal,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use nodeproof_host::{Home, process, write_atomically};
use nodeproof_provision::{ApiAccess, Cluster};
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use crate::{Error, Opened, forwarding};

impl Opened {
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
