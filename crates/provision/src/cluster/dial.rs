//! A way to the API server, wherever the engine is.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bollard::container::LogOutput;
use futures::TryStreamExt;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, NamedContext},
};
use nodeproof_host::{retry, within};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cluster, Node, docker::agent};

/// An administrator's access to a cluster. It works for as long as this value lives.
pub struct ApiAccess {
    pub client: Client,
    pub kubeconfig: Kubeconfig,
    forwarder: Option<AbortOnDropHandle<()>>,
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
        let (kubeconfig, published) = self.administrator().await?;
        self.reach(kubeconfig, published).await
    }

    /// Like [`Cluster::dial`], but with a kubeconfig's own credentials and port.
    pub(crate) async fn dial_with(&self, kubeconfig: Kubeconfig) -> Result<ApiAccess> {
        let server = kubeconfig.clusters.first().and_then(|named| named.cluster.as_ref()?.server.as_ref());
        let port =
            server.and_then(|server| server.rsplit(':').next()?.parse::<u16>().ok()).context("it names no port")?;
        let published = published_port(&self.control_plane()).await?;
        ensure!(port == published.port(), "it names port {port}, and the API is on {}", published.port());
        self.reach(kubeconfig, published).await
    }

    /// Like [`Cluster::dial`], but always forwards, from this listener.
    pub async fn dial_from(&self, listener: TcpListener) -> Result<ApiAccess> {
        let (kubeconfig, published) = self.administrator().await?;
        forwarded(kubeconfig, listener, self.route(published)).await
    }

    /// The kubeconfig, with every name in it the cluster's own so that it can be merged, and the API's port.
    async fn administrator(&self) -> Result<(Kubeconfig, SocketAddr)> {
        let (node, name) = (self.control_plane(), format!("nodeproof-{}", self.plan.cluster));
        let mut kubeconfig = Kubeconfig::from_yaml(&node.run(&["cat", "/etc/kubernetes/admin.conf"]).await?)?;
        kubeconfig.clusters.iter_mut().for_each(|cluster| cluster.name = name.clone());
        kubeconfig.auth_infos.iter_mut().for_each(|user| user.name = name.clone());
        let context = kube::config::Context { cluster: name.clone(), user: Some(name.clone()), ..Default::default() };
        kubeconfig.contexts = vec![NamedContext { name: name.clone(), context: Some(context), ..Default::default() }];
        kubeconfig.current_context = Some(name);
        Ok((kubeconfig, published_port(&node).await?))
    }

    fn route(&self, published: SocketAddr) -> Route {
        match &self.engine.network_namespace {
            Some(namespace) => Route::Namespace(namespace.clone(), published),
            None => Route::Relay(self.control_plane()),
        }
    }

    async fn reach(&self, kubeconfig: Kubeconfig, published: SocketAddr) -> Result<ApiAccess> {
        if self.engine.network_namespace.is_none() {
            // TLS shows whether what answers on that port is this very cluster.
            let direct = ApiAccess::new(kubeconfig.clone(), published, None).await?;
            if within(Duration::from_secs(3), "asking", answers(&direct.client)).await.is_ok() {
                return Ok(direct);
            }
        }
        forwarded(kubeconfig, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?, self.route(published)).await
    }
}

async fn forwarded(kubeconfig: Kubeconfig, listener: TcpListener, route: Route) -> Result<ApiAccess> {
    let address = listener.local_addr()?;
    let forwarder = AbortOnDropHandle::new(tokio::spawn(forward(listener, route)));
    let access = ApiAccess::new(kubeconfig, address, Some(forwarder)).await?;
    retry(Duration::from_secs(30), "waiting for the API server", || answers(&access.client)).await?;
    Ok(access)
}

async fn answers(client: &Client) -> Result<()> {
    Ok(client.apiserver_version().await.map(drop)?)
}

impl ApiAccess {
    async fn new(
        mut kubeconfig: Kubeconfig,
        address: SocketAddr,
        forwarder: Option<AbortOnDropHandle<()>>,
    ) -> Result<ApiAccess> {
        for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            // The certificate has that name whatever address kind publishes the port on.
            (cluster.server, cluster.tls_server_name) =
                (Some(format!("https://{address}")), Some("localhost".to_owned()));
        }
        Ok(ApiAccess { client: client(&kubeconfig, None).await?, kubeconfig, forwarder })
    }

    pub async fn is_ready(&self) -> bool {
        let ask = async { Ok(self.client.request_text(http::Request::get("/readyz").body(Vec::new())?).await?) };
        within(Duration::from_secs(5), "asking", ask).await.is_ok()
    }

    /// Whether the kubeconfig leads through this process, and so works only while this value lives.
    pub fn is_forwarded(&self) -> bool {
        self.forwarder.is_some()
    }

    /// This kubeconfig, but leading to another port of our loopback.
    pub fn kubeconfig_on(&self, port: u16) -> Kubeconfig {
        let mut kubeconfig = self.kubeconfig.clone();
        for cluster in kubeconfig.clusters.iter_mut().filter_map(|named| named.cluster.as_mut()) {
            cluster.server = Some(format!("https://{}:{port}", Ipv4Addr::LOCALHOST));
        }
        kubeconfig
    }

    /// Works only if the certificate that the API server serves is valid for this address.
    pub(crate) async fn answers_as(&self, address: std::net::IpAddr) -> Result<()> {
        within(crate::BRIEF, "asking", answers(&client(&self.kubeconfig, Some(address)).await?)).await
    }
}

async fn client(kubeconfig: &Kubeconfig, verify_as: Option<std::net::IpAddr>) -> Result<Client> {
    nodeproof_host::init_tls();
    let mut config = Config::from_custom_kubeconfig(kubeconfig.clone(), &KubeConfigOptions::default()).await?;
    config.tls_server_name = verify_as.map(|address| address.to_string()).or(config.tls_server_name);
    // kube would send even loopback traffic to HTTPS_PROXY.
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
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
