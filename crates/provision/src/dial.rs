//! A way to the API server, wherever the engine is.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use bollard::container::LogOutput;
use futures::TryStreamExt;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use nodeproof_host::{retry, within};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, Node, agent};

/// An administrator's access to a cluster. It works for as long as this value lives.
pub struct ApiAccess {
    pub client: Client,
    pub kubeconfig: Kubeconfig,
    _forwarder: Option<AbortOnDropHandle<()>>,
}

#[derive(Clone)]
enum Route {
    /// The published port, on the loopback of the engine's network namespace.
    Namespace(PathBuf, SocketAddr),
    /// Through the engine's own API to the agent in the control plane. Slower, but needs nothing else.
    Relay(Node),
}

impl Cluster {
    /// Reaches the API server directly if its port is on our loopback, and else by forwarding.
    pub async fn dial(&self) -> Result<ApiAccess> {
        let node = self.control_plane();
        let kubeconfig = Kubeconfig::from_yaml(&node.run(&["cat", "/etc/kubernetes/admin.conf"]).await?)?;
        let published = published_port(&node).await?;
        let route = match &self.engine.network_namespace {
            Some(namespace) => Route::Namespace(namespace.clone(), published),
            None => {
                // TLS shows whether what answers on that port is this very cluster.
                let direct = access(kubeconfig.clone(), published, None).await?;
                match within(Duration::from_secs(3), "asking", direct.answers()).await {
                    Ok(()) => return Ok(direct),
                    Err(_) => Route::Relay(node),
                }
            }
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let forwarded =
            access(kubeconfig, address, Some(AbortOnDropHandle::new(tokio::spawn(forward(listener, route))))).await?;
        retry(Duration::from_secs(30), "waiting for the API server", || forwarded.answers()).await?;
        Ok(forwarded)
    }
}

impl ApiAccess {
    async fn answers(&self) -> Result<()> {
        Ok(self.client.apiserver_version().await.map(drop)?)
    }
}

async fn access(
    mut kubeconfig: Kubeconfig,
    address: SocketAddr,
    forwarder: Option<AbortOnDropHandle<()>>,
) -> Result<ApiAccess> {
    for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
        cluster.server = Some(format!("https://{address}"));
    }
    nodeproof_host::init_tls();
    let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &KubeConfigOptions::default()).await?;
    // kube would send even loopback traffic to HTTPS_PROXY.
    config.proxy_url = None;
    Ok(ApiAccess { client: Client::try_from(config)?, kubeconfig, _forwarder: forwarder })
}

async fn published_port(node: &Node) -> Result<SocketAddr> {
    let settings = node.docker.inspect_container(&node.name, None).await?.network_settings;
    let bindings = settings.and_then(|settings| settings.ports?.remove("6443/tcp")?).unwrap_or_default();
    let port: Option<u16> = bindings.into_iter().find_map(|binding| binding.host_port?.parse().ok());
    Ok((Ipv4Addr::LOCALHOST, port.with_context(|| format!("{} publishes no API port", node.name))?).into())
}

async fn forward(listener: TcpListener, route: Route) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        // A failure closes the connection, and its client reports that.
        connections.spawn(carry(stream, route.clone()));
    }
}

async fn carry(mut stream: TcpStream, route: Route) -> Result<()> {
    stream.set_nodelay(true)?;
    match route {
        Route::Namespace(namespace, address) => {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            // A thread of its own, because it stays in that namespace for good.
            std::thread::Builder::new().spawn(move || sender.send(connect_within(&namespace, address)))?;
            let mut upstream = TcpStream::from_std(receiver.await??)?;
            tokio::io::copy_bidirectional(&mut stream, &mut upstream).await?;
        }
        Route::Relay(node) => {
            let mut relay = node.attach(&[agent::PATH_IN_NODE, "relay", "127.0.0.1:6443"]).await?;
            let (mut from_client, mut to_client) = stream.split();
            let inward = async {
                while let Some(LogOutput::StdOut { message }) = relay.output.try_next().await? {
                    to_client.write_all(&message).await?;
                }
                anyhow::Ok(())
            };
            tokio::select! {
                outcome = inward => outcome?,
                outcome = tokio::io::copy(&mut from_client, &mut relay.input) => drop(outcome?),
            }
        }
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn connect_within(namespace: &Path, address: SocketAddr) -> Result<std::net::TcpStream> {
    use std::os::fd::AsFd;

    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    move_into_link_name_space(std::fs::File::open(namespace)?.as_fd(), Some(LinkNameSpaceType::Network))?;
    let stream = std::net::TcpStream::connect_timeout(&address, Duration::from_secs(10))?;
    stream.set_nodelay(true)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

#[cfg(not(target_os = "linux"))]
fn connect_within(_: &Path, _: SocketAddr) -> Result<std::net::TcpStream> {
    anyhow::bail!("only Linux has network namespaces")
}
