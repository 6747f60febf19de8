//! The namespace in which one round of probes works.

use std::{
    fmt::Debug,
    net::{IpAddr, SocketAddr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount},
        discovery::v1::EndpointSlice,
    },
};
use kube::{Api, Client, Resource, ResourceExt, api::PostParams};
use nodeproof_agent::{PORT, PodInfo};
use nodeproof_model::{ErrorKind, Observation};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::{
    Options, PullSecret, Seen,
    batch::Batcher,
    channel::Channel,
    harness, leftovers,
    mirror::Mirror,
    pods,
    poll::{Polled, Unmet, request},
    services,
};

pub(crate) struct Lab<'a> {
    pub client: &'a Client,
    pub options: &'a Options,
    pub namespace: String,
    /// The `kubernetes` Service's, once it has been read.
    pub api_address: OnceCell<Seen<SocketAddr>>,
    pods: OnceLock<Mirror<Pod>>,
    slices: OnceLock<Mirror<EndpointSlice>>,
    claims: OnceLock<Mirror<PersistentVolumeClaim>>,
}

/// A node's probe pods, once they run and can be talked to.
pub(crate) struct Station {
    pub node: String,
    /// The node's own.
    pub addresses: Vec<IpAddr>,
    pub role: Role,
    /// Makes the requests.
    pub client: Running,
    /// Answers them. On a node that is not being proved it is the same pod as `client`.
    pub server: Running,
    pub channel: Channel,
    pub batcher: Batcher,
    /// What the agent in `client` sees of its pod.
    pub info: PodInfo,
    /// The Service in front of `server`, and the wait for its EndpointSlice.
    pub service: Seen<(Service, Observation)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// A node to prove.
    Subject,
    /// Gets findings on whether its pod runs and resolves names.
    ControlPlane,
    Peer,
}

#[derive(Clone)]
pub(crate) struct Running {
    pub name: String,
    pub uid: String,
    pub ip: IpAddr,
    /// In a dual-stack cluster, its address of the other family.
    pub second_ip: Option<IpAddr>,
}

impl Running {
    pub fn address(&self) -> SocketAddr {
        (self.ip, PORT).into()
    }

    pub fn ips(&self) -> impl Iterator<Item = IpAddr> {
        [self.ip].into_iter().chain(self.second_ip)
    }

    pub fn can_dial(&self, address: IpAddr) -> bool {
        self.ips().any(|own| own.is_ipv4() == address.is_ipv4())
    }
}

impl<'a> Lab<'a> {
    /// Creates nothing.
    pub fn new(client: &'a Client, options: &'a Options, namespace: String) -> Self {
        let (api_address, pods, slices, claims) = Default::default();
        Lab { client, options, namespace, api_address, pods, slices, claims }
    }

    pub async fn open(&self) -> Seen<()> {
        let labels =
            json!({ leftovers::MANAGER.0: leftovers::MANAGER.1, "pod-security.kubernetes.io/enforce": "restricted" });
        let annotations = json!({ leftovers::LIFETIME: self.options.lifetime.as_secs().to_string() });
        let namespace = json!({ "metadata": { "name": self.namespace, "labels": labels, "annotations": annotations } });
        create(&Api::<Namespace>::all(self.client.clone()), namespace).await?;
        // The default account appears only when the controller manager gets round to it.
        let mut account = json!({ "metadata": { "name": pods::SERVICE_ACCOUNT } });
        if let Some(secret) = &self.options.pull_secret {
            self.create::<Secret>(secret.copy()).await?;
            account["imagePullSecrets"] = json!([{ "name": PullSecret::NAME }]);
        }
        self.create::<ServiceAccount>(account).await.map(drop)
    }

    /// By the name of their Service.
    pub fn slices(&self) -> &Mirror<EndpointSlice> {
        let service = |slice: &EndpointSlice| slice.labels().get(services::NAME_LABEL).cloned().unwrap_or_default();
        self.slices.get_or_init(|| Mirror::new(self.api(), "", service))
    }

    pub fn claims(&self) -> &Mirror<PersistentVolumeClaim> {
        self.claims.get_or_init(|| Mirror::new(self.api(), "", ResourceExt::name_any))
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn create<K>(&self, object: Value) -> Seen<K>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
    {
        create(&self.api(), object).await
    }

    /// What the agent in this pod calls itself. The namespace makes it unique to this round.
    pub fn identity(&self, pod: &str) -> String {
        format!("{}/{pod}", self.namespace)
    }

    pub fn container(&self, name: &str, pod: &str, arguments: &[&str]) -> Value {
        pods::container(name, &self.options.agent_image, &self.identity(pod), arguments)
    }

    /// Someone else's node that is full is not broken, and cannot be proved either.
    pub fn had_room_for(&self, name: &str) -> Seen<()> {
        let mut known = self.pods().last_known().into_iter();
        match !self.options.promised && known.any(|pod| pod.name_any() == name && pods::lacks_room(&pod)) {
            true => Err(harness(&format!("placing pod {name}"), "the node runs as many pods as it may")),
            false => Ok(()),
        }
    }

    fn pods(&self) -> &Mirror<Pod> {
        self.pods.get_or_init(|| Mirror::new(self.api(), "", ResourceExt::name_any))
    }

    /// Waits until a pod that has been created meets a condition.
    pub async fn await_pod<T, F: Future<Output = Result<T, Unmet>>>(
        &self,
        name: &str,
        limit: Duration,
        condition: impl Fn(Arc<Pod>) -> F,
    ) -> Seen<Polled<T>> {
        let pods = self.pods();
        let polled = pods.until(limit, "reading a probe pod", || async {
            let pod = pods.created(name).await?.filter(|pod| pod.metadata.deletion_timestamp.is_none());
            condition(pod.ok_or_else(|| Unmet::Final(ErrorKind::NotFound.error("gone")))?).await
        });
        match polled.await? {
            // That says nothing about the node.
            Polled { end: Err(error), .. } if error.kind == ErrorKind::NotFound => {
                Err(harness(&format!("waiting for pod {name}"), "someone else deleted it"))
            }
            polled => Ok(polled),
        }
    }
}

async fn create<K>(api: &Api<K>, object: Value) -> Seen<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned,
{
    let doing = format!("creating {} {}", K::kind(&()), object["metadata"]["name"].as_str().unwrap_or_default());
    let object = serde_json::from_value(object).map_err(|error| harness(&doing, error))?;
    request(&doing, api.create(&PostParams::default(), &object)).await
}
