//! The namespace in which one round of probes works.

use std::{
    collections::HashMap,
    fmt::Debug,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount},
        discovery::v1::EndpointSlice,
    },
};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use nodeproof_model::ErrorKind;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::Instant};

use crate::{
    Options, PullSecret, Seen,
    cache::Cache,
    cluster::Cluster,
    harness, leftovers, pods,
    poll::{Polled, Unmet, has_code, read, request, request_if_allowed},
    services,
};

pub(crate) struct ProbeNamespace {
    pub name: String,
    pub cluster: Arc<Cluster>,
    /// The cluster's, with longer deadlines after an outage.
    pub options: Options,
    api_address: OnceCell<Seen<SocketAddr>>,
    /// The pods that [`ProbeNamespace::stop_pod`] has deleted, and when.
    stopped: Mutex<HashMap<String, Instant>>,
    pods: OnceLock<Cache<Pod>>,
    slices: OnceLock<Cache<EndpointSlice>>,
    claims: OnceLock<Cache<PersistentVolumeClaim>>,
}

impl ProbeNamespace {
    /// Creates nothing.
    pub fn new(cluster: Arc<Cluster>, options: Options, name: String) -> Self {
        let (api_address, stopped, pods, slices, claims) = Default::default();
        ProbeNamespace { name, cluster, options, api_address, stopped, pods, slices, claims }
    }

    pub async fn open(&self) -> Seen<()> {
        let level = if self.options.probing.privileged { "privileged" } else { "restricted" };
        let namespace = leftovers::namespace(&self.name, level, self.options.lifetime);
        create(&Api::<Namespace>::all(self.cluster.client.clone()), namespace, false).await?;
        // The default account appears only when the controller manager gets round to it.
        let mut account = json!({ "metadata": { "name": pods::SERVICE_ACCOUNT } });
        if let Some(secret) = &self.options.pull_secret {
            self.create::<Secret>(secret.copy()).await?;
            account["imagePullSecrets"] = json!([{ "name": PullSecret::NAME }]);
        }
        self.create::<ServiceAccount>(account).await.map(drop)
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
        self.slices.get_or_init(|| Cache::new(self.api(), "", service))
    }

    pub fn claims(&self) -> &Cache<PersistentVolumeClaim> {
        self.claims.get_or_init(|| Cache::new(self.api(), "", ResourceExt::name_any))
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.client.clone(), &self.name)
    }

    pub async fn create<K: Object<Scope = NamespaceResourceScope>>(&self, object: Value) -> Seen<K> {
        create(&self.api(), object, false).await
    }

    /// A refusal is a skip.
    pub async fn create_if_allowed<K: Object<Scope = NamespaceResourceScope>>(&self, object: Value) -> Seen<K> {
        create(&self.api(), object, true).await
    }

    pub async fn patch_if_allowed<K: Object<Scope = NamespaceResourceScope>>(
        &self,
        name: &str,
        patch: Value,
    ) -> Seen<K> {
        let (doing, api) = (format!("changing {} {name}", K::kind(&())), self.api::<K>());
        request_if_allowed(&doing, api.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }

    /// What the agent in this pod calls itself. The namespace makes it unique to this round.
    pub fn identity(&self, pod: &str) -> String {
        format!("{}/{pod}", self.name)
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

    /// As it was last seen, if it has been.
    pub async fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.pods().get(name).await.ok()??.pop()
    }

    pub fn pods(&self) -> &Cache<Pod> {
        self.pods.get_or_init(|| Cache::new(self.api(), "", ResourceExt::name_any))
    }

    /// Deletes a pod as a rollout would. It may be repeated, and has to be if the future was dropped.
    pub async fn stop_pod(&self, name: &str) -> Seen<()> {
        let is_repeat = self.stopped_at(name).is_some();
        self.stopped().entry(name.to_owned()).or_insert_with(Instant::now);
        // Longer than the wait, so that a pod which never gets its signal is not killed in time either.
        let grace = u32::try_from(self.options.deadlines.pod_stop.as_secs()).unwrap_or(u32::MAX).saturating_add(30);
        let delete = async {
            match self.api::<Pod>().delete(name, &DeleteParams::background().grace_period(grace)).await {
                Err(error) if is_repeat && has_code(&error, 404) => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        request("deleting a pod", delete).await
    }

    pub fn stopped_at(&self, name: &str) -> Option<Instant> {
        self.stopped().get(name).copied()
    }

    fn stopped(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.stopped.lock().unwrap_or_else(PoisonError::into_inner)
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
            let pod = match pods.created(name).await? {
                pod if self.stopped_at(name).is_some() => pod.or_else(|| pods.last_state(name)),
                pod => pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()),
            };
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

pub(crate) trait Object: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}

impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

async fn create<K: Object>(api: &Api<K>, object: Value, is_optional: bool) -> Seen<K> {
    let doing = format!("creating {} {}", K::kind(&()), object["metadata"]["name"].as_str().unwrap_or_default());
    let (object, params) =
        (serde_json::from_value(object).map_err(|error| harness(&doing, error))?, PostParams::default());
    let call = api.create(&params, &object);
    if is_optional { request_if_allowed(&doing, call).await } else { request(&doing, call).await }
}
