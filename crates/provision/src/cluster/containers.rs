//! One cluster's containers and network on an engine, and their removal.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    models::ContainerCreateBody,
    query_parameters::{CreateContainerOptions, ListContainersOptions},
};
use futures::future::try_join_all;
use nodeproof_host::{Lock, retry, within};
use nodeproof_model::{Plan, Topology, Version};
use tokio_util::task::TaskTracker;

use crate::{
    BRIEF, Engine, NAME_LABEL, Node, OWNER_LABEL,
    docker::{images, networks},
    optional,
};

/// In the cluster's directory. kind holds it for as long as it runs.
pub(crate) const KIND_LOCK: &str = "kind.lock";

#[derive(Clone, Debug)]
pub struct Cluster {
    pub engine: Engine,
    pub plan: Plan,
    /// Tells this cluster's things from those of a namesake.
    pub(crate) id: String,
    /// Creations that go on in the engine even if no one awaits them. Teardown waits for these.
    pub(crate) creating: TaskTracker,
}

impl Cluster {
    /// Creates nothing.
    pub fn new(engine: Engine, plan: Plan, id: &str) -> Cluster {
        Cluster { engine, plan, id: id.to_owned(), creating: TaskTracker::new() }
    }

    pub fn control_plane(&self) -> Node {
        self.engine.node(&self.plan.control_plane())
    }

    /// The control plane's exact version.
    pub async fn kubernetes_version(&self) -> Result<Version> {
        images::parse_version(&self.control_plane().run(&["cat", "/kind/version"]).await?)
    }

    pub(crate) fn network(&self) -> String {
        format!("nodeproof-{}", self.plan.cluster)
    }

    /// The same as [`Cluster::network`] unless the topology is split. No cluster's name has a dot.
    pub(crate) fn workers_network(&self) -> String {
        if self.plan.topology == Topology::Flat { self.network() } else { format!("{}.workers", self.network()) }
    }

    pub(crate) fn network_of(&self, node: &str) -> String {
        if node == self.plan.control_plane() { self.network() } else { self.workers_network() }
    }

    /// The plan's nodes whose containers are running, the control plane first.
    pub async fn running_nodes(&self) -> Result<Vec<Node>> {
        let mut running = Vec::new();
        for node in self.plan.node_names().iter().map(|name| self.engine.node(name)) {
            running.extend(node.is_running().await?.then_some(node));
        }
        Ok(running)
    }

    /// A node's, in the families that the cluster uses.
    pub async fn addresses(&self, node: &Node) -> Result<Vec<std::net::IpAddr>> {
        let ipv6 =
            futures::future::OptionFuture::from(self.plan.ipv6.map(|_| node.ipv6_address())).await.transpose()?;
        Ok(self.plan.in_use(node.address().await?.into(), ipv6.map(Into::into)))
    }

    /// That of its first family.
    pub(crate) async fn address(&self, node: &Node) -> Result<std::net::IpAddr> {
        self.addresses(node).await?.first().copied().context("the node has no address")
    }

    pub fn gateway_name(&self) -> String {
        format!("{}-gateway", self.plan.cluster)
    }

    /// Creates a container with our labels.
    pub(crate) async fn create_container(&self, name: &str, body: ContainerCreateBody) -> Result<()> {
        let body = ContainerCreateBody { hostname: Some(name.to_owned()), labels: Some(self.labels()), ..body };
        let (docker, options) =
            (self.engine.docker.clone(), CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() });
        self.creating.spawn(async move { docker.create_container(Some(options), body).await }).await??;
        Ok(())
    }

    /// Removes one container and its volumes, if it is there and is this cluster's.
    pub async fn remove_container(&self, name: &str) -> Result<()> {
        self.await_creations().await?;
        self.creating.reopen();
        self.remove_if_there(name).await
    }

    /// The same, for a container whose creation cannot be under way.
    pub(crate) async fn remove_if_there(&self, name: &str) -> Result<()> {
        let container = optional(self.engine.docker.inspect_container(name, None).await)?;
        let owner = container.and_then(|container| container.config?.labels?.remove(OWNER_LABEL));
        if owner.as_ref() == Some(&self.id) { self.engine.remove_container(name).await } else { Ok(()) }
    }

    async fn await_creations(&self) -> Result<()> {
        self.creating.close();
        let settled = async {
            self.creating.wait().await;
            Ok(())
        };
        within(Duration::from_secs(60), "waiting for containers that were being created", settled).await
    }

    pub(crate) fn labels(&self) -> HashMap<String, String> {
        HashMap::from([(OWNER_LABEL.to_owned(), self.id.clone()), (NAME_LABEL.to_owned(), self.plan.cluster.clone())])
    }

    /// Fails if the engine has anything under a name that this cluster needs.
    pub async fn check_names_are_free(&self) -> Result<()> {
        let docker = &self.engine.docker;
        for name in self.plan.node_names() {
            let taken = optional(docker.inspect_container(&name, None).await)?.is_some();
            ensure!(!taken, "the engine already has a container named {name}; choose another --name");
        }
        let taken = optional(docker.inspect_network(&self.network(), None).await)?.is_some();
        ensure!(!taken, "the engine already has a network named {}; choose another --name", self.network());
        Ok(())
    }

    /// Removes this cluster's containers, their volumes and its networks, and nothing else. `directory` is its own.
    pub async fn tear_down(&self, directory: &Path) -> Result<()> {
        // A kind that has outlived a killed run could yet make a container. With its node gone, it soon gives up.
        let has_ended = || async {
            if Lock::is_held(&directory.join(KIND_LOCK)) {
                self.remove_containers().await?;
                bail!("it is still running");
            }
            Ok(())
        };
        let settled = self.await_creations().await.and(retry(BRIEF, "waiting for kind to end", has_ended).await);
        retry(Duration::from_secs(60), "removing the cluster", || self.remove()).await.and(settled)
    }

    async fn remove(&self) -> Result<()> {
        let networks = self.remove_containers().await?;
        let docker = &self.engine.docker;
        try_join_all(networks.iter().map(async |network| optional(docker.remove_network(network).await)))
            .await
            .map(drop)
    }

    /// Gives the cluster's networks.
    async fn remove_containers(&self) -> Result<Vec<String>> {
        let networks = networks::labelled(&self.engine, &format!("{OWNER_LABEL}={}", self.id)).await?;
        let all = ListContainersOptions { all: true, ..Default::default() };
        let ours = self.engine.docker.list_containers(Some(all)).await?.into_iter().filter(|container| {
            let label = |key| container.labels.as_ref().and_then(|labels| labels.get(key));
            // kind's container cannot carry our label. It is ours if kind put it on our network.
            let network = container.host_config.as_ref().and_then(|host| host.network_mode.as_ref());
            let on_network = network.is_some_and(|network| networks.contains(network));
            label(OWNER_LABEL) == Some(&self.id)
                || on_network && label("io.x-k8s.kind.cluster") == Some(&self.plan.cluster)
        });
        let ids: Vec<String> = ours.filter_map(|container| container.id).collect();
        try_join_all(ids.iter().map(|id| self.engine.remove_container(id))).await?;
        Ok(networks)
    }
}
