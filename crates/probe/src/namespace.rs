//! The namespace in which one round of probes works.

mod creating;
pub(crate) mod waiting;

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock},
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{PersistentVolumeClaim, Pod, Service},
        discovery::v1::EndpointSlice,
    },
};
use kube::{Api, Resource, ResourceExt};
use nodeproof_model::Probe;
use serde_json::Value;
use tokio::{
    sync::{OnceCell, SetOnce},
    time::Instant,
};

use crate::{Options, Seen, cache::Cache, cluster::Cluster, harness, leftovers, pods, poll::read, services};

pub(crate) struct ProbeNamespace {
    pub name: String,
    /// Names this attempt at the round, and the namespace too unless that is the user's.
    pub round: String,
    pub cluster: Arc<Cluster>,
    /// The cluster's, with longer deadlines after an outage.
    pub options: Options,
    /// Whether the round's NetworkPolicies are in place.
    pub policies: OnceLock<Seen<()>>,
    /// Set when it is time to create the round's Services.
    pub servers_are_starting: OnceCell<()>,
    /// When the last wait for a node or its CNI ended. Pods may be older, but no deadline of theirs runs until then.
    pub nodes_awaited_at: SetOnce<Instant>,
    /// In the user's namespace, the reference to the account with which all else is deleted.
    owner: OnceLock<Value>,
    /// The user id and group id that the namespace has a range for.
    ids: OnceLock<(u32, u32)>,
    api_address: OnceCell<Seen<SocketAddr>>,
    /// The pods that [`ProbeNamespace::stop_pod`] has deleted, and when.
    stopped: Mutex<HashMap<String, Instant>>,
    pods: OnceLock<Cache<Pod>>,
    slices: OnceLock<Cache<EndpointSlice>>,
    claims: OnceLock<Cache<PersistentVolumeClaim>>,
}

impl ProbeNamespace {
    /// Creates nothing.
    pub fn new(cluster: Arc<Cluster>, options: Options, round: String) -> Self {
        let (policies, owner, ids, api_address, stopped, pods, slices, claims) = Default::default();
        let name = options.existing_namespace.clone().unwrap_or_else(|| round.clone());
        ProbeNamespace {
            name,
            round,
            cluster,
            options,
            policies,
            servers_are_starting: OnceCell::new(),
            nodes_awaited_at: SetOnce::new(),
            owner,
            ids,
            api_address,
            stopped,
            pods,
            slices,
            claims,
        }
    }

    /// The name of one of the round's objects. In the user's namespace, other rounds may be at work too.
    pub fn named(&self, name: &str) -> String {
        if self.options.existing_namespace.is_some() { leftovers::named(name, &self.round) } else { name.to_owned() }
    }

    pub fn account(&self) -> String {
        self.named(pods::SERVICE_ACCOUNT)
    }

    /// Of a probe that has a pod to itself, on the node with this number.
    pub fn own_pod(&self, probe: Probe, index: usize) -> String {
        self.named(&format!("{probe}-{index}"))
    }

    /// Matches the round's objects. A Service passes its labels on to its slices.
    fn selector(&self) -> String {
        self.options.existing_namespace.as_ref().map(|_| leftovers::selector(&self.round)).unwrap_or_default()
    }

    /// The `kubernetes` Service's.
    pub async fn api_address(&self) -> Seen<SocketAddr> {
        const DOING: &str = "reading the kubernetes Service";
        let api = Api::<Service>::namespaced(self.cluster.client.clone(), "default");
        let find = || async {
            let service = read(DOING, || api.get("kubernetes")).await?;
            services::address(&service).ok_or_else(|| harness(DOING, "it has no address"))
        };
        self.api_address.get_or_init(find).await.clone()
    }

    /// By the name of their Service.
    pub fn slices(&self) -> &Cache<EndpointSlice> {
        let service = |slice: &EndpointSlice| slice.labels().get(services::NAME_LABEL).cloned().unwrap_or_default();
        self.slices.get_or_init(|| Cache::new(self.api(), &self.selector(), service))
    }

    pub fn claims(&self) -> &Cache<PersistentVolumeClaim> {
        self.claims.get_or_init(|| Cache::new(self.api(), &self.selector(), ResourceExt::name_any))
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.name)
    }

    /// What the agent in this pod calls itself. The namespace makes it unique to this round.
    pub fn identity(&self, pod: &str) -> String {
        format!("{}/{pod}", self.name)
    }

    pub fn container(&self, name: &str, pod: &str, arguments: &[&str]) -> Value {
        pods::container(name, &self.options.agent_image, &self.identity(pod), arguments)
    }

    /// As it was last seen, if it has been.
    pub async fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.pods().get(name).await.ok()??.pop()
    }

    pub fn pods(&self) -> &Cache<Pod> {
        self.pods.get_or_init(|| Cache::new(self.api(), &self.selector(), ResourceExt::name_any))
    }
}
