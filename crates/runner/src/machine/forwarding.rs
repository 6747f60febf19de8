//! A lasting way to an API server whose port is not on our loopback, for kubeconfigs that outlive a command.
//!
//! It is this program again, in the background. The cluster's directory holds its port, and it ends when that file goes.

use std::{fs, net::Ipv4Addr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context as _, Result, ensure};
use kube::config::Kubeconfig;
use nodeproof_host::{Home, Lock, retry, write_atomically};
use nodeproof_provision::{Cluster, cluster::state::State};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
};

use crate::{Error, machine::opened::Opened};

const PORT: &str = "forwarded-port";
/// Held by the forwarder for as long as it lives.
const ALIVE: &str = "forwarder.lock";
const LOG: &str = "forwarder.log";
const PATIENCE: Duration = Duration::from_secs(45);

/// A kubeconfig that works for as long as the cluster does.
pub(crate) async fn kubeconfig(home: &Home, cluster: &Cluster) -> Result<Kubeconfig> {
    let (access, directory) = (cluster.dial().await?, State::directory(home, &cluster.plan.cluster)?);
    if !access.is_forwarded() {
        return Ok(access.kubeconfig);
    }
    Ok(access.kubeconfig_on(start(&directory, &cluster.plan.cluster).await?))
}

/// Starts the forwarder again if a kubeconfig leads to it, since it does not survive its engine.
pub(crate) async fn revive(directory: &Path, cluster: &str) -> Result<()> {
    if port(directory).is_some() { start(directory, cluster).await.map(drop) } else { Ok(()) }
}

fn port(directory: &Path) -> Option<u16> {
    fs::read_to_string(directory.join(PORT)).ok()?.parse().ok()
}

fn is_alive(directory: &Path) -> bool {
    Lock::is_held(&directory.join(ALIVE))
}

async fn start(directory: &Path, cluster: &str) -> Result<u16> {
    let _starting = Lock::wait(&directory.join("forwarder-start.lock"), 2 * PATIENCE).await?;
    let listens = || async {
        let port = port(directory).filter(|_| is_alive(directory)).context("it has not started")?;
        Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map(|_| port)?)
    };
    if is_alive(directory) {
        return retry(PATIENCE, "waiting for the forwarder", listens).await;
    }
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["forward", "--cluster", cluster]).process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(directory.join(LOG))?);
    let mut child = command.spawn().context("cannot start the forwarder")?;
    tokio::select! {
        port = retry(PATIENCE, "waiting for the forwarder", listens) => port,
        _ = child.wait() => anyhow::bail!("the forwarder stopped: {}", fs::read_to_string(directory.join(LOG))?.trim()),
    }
}

/// Returns once no forwarder is running.
pub(crate) async fn stop(directory: &Path) -> Result<()> {
    retry(PATIENCE, "waiting for the forwarder to stop", || async {
        // It may never have been there.
        let _ = fs::remove_file(directory.join(PORT));
        ensure!(!is_alive(directory), "it is still running");
        Ok(())
    })
    .await
}

/// The forwarder itself.
pub async fn serve(home: &Home, name: &str) -> Result<(), Error> {
    let opened = Opened::named(home, name).await?;
    let (cluster, directory) = (opened.cluster.clone(), State::directory(home, name)?);
    // The cluster keeps a private engine running, and a hold of ours would keep `down` from stopping it.
    opened.close().await?;
    let forward = async {
        let wanted = port(&directory).unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, wanted)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {wanted}, which exported kubeconfigs name"))?;
        let bound = listener.local_addr()?.port();
        let _access = cluster.dial_from(listener).await?;
        let _alive = Lock::wait(&directory.join(ALIVE), PATIENCE).await?;
        write_atomically(&directory.join(PORT), bound.to_string().as_bytes(), 0o600)?;
        while port(&directory).is_some() && cluster.engine.is_where_it_was() {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        anyhow::Ok(())
    };
    Ok(forward.await?)
}
