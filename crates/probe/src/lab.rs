//! The namespace in which one round of probes works.

use std::{
    fmt::Debug,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use k8s_openapi::{
    NamespaceResourceScope,
    api::core::v1::{Namespace, Pod, Service, ServiceAccount},
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, ListParams, PostParams},
};
use nodeproof_agent::{PORT, PodInfo};
use nodeproof_model::{ErrorKind, NodeFacts, Observation, Outcome};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Options, Seen,
    channel::Channel,
    harness, pods,
    poll::{Polled, Unmet, has_code, request, until},
};

pub(crate) struct Lab<'a> {
    pub client: &'a Client,
    pub options: &'a Options,
    pub namespace: String,
}

/// A node's probe pods, once they run and can be talked to.
pub(crate) struct Station {
    pub node: NodeFacts,
    pub role: Role,
    /// Makes the requests.
    pub client: Running,
    /// Answers them. On a node that is not being proved it is the same pod as `client`.
    pub server: Running,
    pub channel: Channel,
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
}

impl Running {
    pub fn address(&self) -> SocketAddr {
        (self.ip, PORT).into()
    }
}

impl<'a> Lab<'a> {
    /// Only picks a name, so that cleanup knows it even if [`Lab::open`] is cut short.
    pub fn new(client: &'a Client, options: &'a Options) -> Self {
        Lab { client, options, namespace: format!("nodeproof-{:010x}", fastrand::u64(..1 << 40)) }
    }

    pub async fn open(&self) -> Seen<()> {
        let labels =
            json!({ "app.kubernetes.io/managed-by": "nodeproof", "pod-security.kubernetes.io/enforce": "restricted" });
        let namespace = json!({ "metadata": { "name": self.namespace, "labels": labels } });
        create(&Api::<Namespace>::all(self.client.clone()), namespace).await?;
        // The default account appears only when the controller manager gets round to it.
        self.create::<ServiceAccount>(json!({ "metadata": { "name": pods::SERVICE_ACCOUNT } })).await.map(drop)
    }

    /// Deletes everything. What someone else has deleted first is no error.
    ///
    /// The pods go at once; Kubernetes finishes off the rest of the namespace in the background.
    pub async fn close(&self) -> Result<(), String> {
        let (namespaces, pods) = (Api::<Namespace>::all(self.client.clone()), self.api::<Pod>());
        let gone = |outcome: kube::Result<()>| {
            outcome.or_else(|error| if has_code(&error, 404) { Ok(()) } else { Err(error) })
        };
        let limit = self.options.deadlines.cleanup;
        let delete = until(limit, "deleting", || async {
            gone(namespaces.delete(&self.namespace, &DeleteParams::background()).await.map(drop))?;
            let at_once = DeleteParams::background().grace_period(0);
            Ok(gone(pods.delete_collection(&at_once, &ListParams::default()).await.map(drop))?)
        });
        let why = match tokio::time::timeout(limit + Duration::from_secs(1), delete).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(Outcome::Error { message })) => message,
            _ => format!("the API server did not answer in {limit:?}"),
        };
        Err(format!("namespace {} may be left behind: {why}", self.namespace))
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

    /// Waits until a one-shot pod's agent has run.
    pub async fn await_success(&self, name: &str, limit: Duration) -> Seen<Polled<Pod>> {
        self.await_pod(name, limit, |pod| std::future::ready(pods::has_succeeded(&pod).map(|()| pod))).await
    }

    /// Waits until a pod meets a condition, and gives the pod as it then was.
    pub async fn await_pod<F: Future<Output = Result<Pod, Unmet>>>(
        &self,
        name: &str,
        limit: Duration,
        condition: impl Fn(Pod) -> F,
    ) -> Seen<Polled<Pod>> {
        let api = self.api::<Pod>();
        let polled = until(limit, "reading a probe pod", || async {
            let pod = api.get_opt(name).await?.ok_or_else(|| Unmet::Final(ErrorKind::NotFound.error("gone")))?;
            condition(pod).await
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
