//! A node whose probe pods run, and how checks that are made from it become observations.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{Node, Service};
use nodeproof_agent::{Control, PORT, PodInfo, Request};
use nodeproof_model::{Observation, Outcome, Probe};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::{
    Seen,
    batch::Batcher,
    check::{self, Check, Failed},
    cluster::Role,
    harness,
    namespace::ProbeNamespace,
    one_shot, pods,
    poll::millis,
    session::{Exec, Hold},
    skip,
    waits::Owned,
};

/// How long to gather requests, and how many tasks one pod takes. A CNI sets pods up one at a time, so it pays to wait.
const BY_POD: (Duration, usize) = (Duration::from_millis(300), one_shot::TASKS_PER_POD);

pub(crate) struct ProbedNode {
    pub name: String,
    /// Its number among the round's members, which its pods have in their names.
    pub index: usize,
    pub object: Arc<Node>,
    /// The node's own.
    pub addresses: Vec<IpAddr>,
    pub role: Role,
    /// Makes the requests.
    pub client: Running,
    /// Answers them. On a node that is not being proved it is the same pod as `client`.
    pub server: Running,
    /// False where the kubelet cannot be reached from the API server. Then requests go by one-shot pods.
    pub has_exec: bool,
    /// Whether it has failed already, because its kubelet answered neither for logs nor for exec.
    pub is_silent: bool,
    pub batcher: Batcher,
    /// What the agent in `client` sees of its pod.
    pub info: PodInfo,
    /// The Service in front of `server`, and the wait for its EndpointSlice.
    pub service: Seen<(Service, Observation)>,
    /// Those that other probes have declared.
    pub more_services: HashMap<Probe, Seen<Service>>,
    pub prepared: HashMap<Probe, Seen<Extras>>,
    /// Taken by whoever fills the node's link.
    pub transferring: tokio::sync::Mutex<()>,
    /// Ends the head start of [`Phase::First`](crate::declaration::Phase::First).
    pub under_way: CancellationToken,
    /// From the node itself, or from one-shot pods.
    pub failed: Failed,
    pub _holds: Vec<Hold>,
}

/// What a probe has made for a node, and adds to its client pod.
#[derive(Clone, Default)]
pub(crate) struct Extras {
    pub container: Value,
    pub volumes: Vec<Value>,
}

impl Extras {
    pub fn of_container(container: Value) -> BoxFuture<'static, Seen<Extras>> {
        Box::pin(std::future::ready(Ok(Extras { container, ..Extras::default() })))
    }

    pub fn add_to(&self, pod: &mut Value) {
        let container = &mut pod["spec"]["containers"][0];
        *container = pods::merged(container.take(), &self.container);
        *pod = pods::merged(pod.take(), &json!({ "spec": { "volumes": self.volumes } }));
    }
}

fn made_for<T>(probe: Probe, all: &HashMap<Probe, Seen<T>>) -> Seen<&T> {
    all.get(&probe).ok_or_else(|| skip(format!("{probe} is skipped")))?.as_ref().map_err(Outcome::clone)
}

#[derive(Clone)]
pub(crate) struct Running {
    pub name: String,
    pub uid: String,
    pub ip: IpAddr,
    /// In a dual-stack cluster, its address of the other family.
    pub second_ip: Option<IpAddr>,
    pub exec: Exec,
    pub failed: Arc<Failed>,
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

    pub fn control(&self, namespace: &ProbeNamespace) -> Control {
        Control { address: self.address(), expect: namespace.identity(&self.name) }
    }
}

impl ProbedNode {
    /// The API Service's absolute name. A partly qualified one would test the resolver's habits, not DNS.
    pub fn api_name(&self, namespace: &ProbeNamespace) -> String {
        format!("kubernetes.default.svc.{}.", cluster_domain(&namespace.name, &self.info.search))
    }

    /// Its pods' and its own.
    pub fn owned_addresses(&self) -> impl Iterator<Item = Owned> {
        let of_pods = self.client.ips().chain(self.server.ips()).map(|ip| (ip, true));
        let all = of_pods.chain(self.addresses.iter().map(|ip| (*ip, false)));
        all.map(|(address, is_a_pod_s)| Owned { address, is_a_pod_s, node: self.name.clone() })
    }

    pub fn kubelet_port(&self) -> Option<u16> {
        self.object.status.as_ref()?.daemon_endpoints.as_ref()?.kubelet_endpoint.as_ref()?.port.try_into().ok()
    }

    pub fn prepared(&self, probe: Probe) -> Seen<&Extras> {
        made_for(probe, &self.prepared)
    }

    pub fn service_of(&self, probe: Probe) -> Seen<&Service> {
        made_for(probe, &self.more_services)
    }

    /// The Service, if its slice lists the server.
    pub fn published(&self) -> Seen<&Service> {
        match self.service.as_ref().map_err(Outcome::clone)? {
            (service, slice) if slice.worked() => Ok(service),
            _ => Err(Outcome::Blocked { by: Probe::Service }),
        }
    }

    /// Where exec has failed, a probe that needs `kubelet` does not get this far.
    pub fn needs_exec(&self) -> Seen<()> {
        self.has_exec.then_some(()).ok_or_else(|| skip("it takes exec, which is not available"))
    }

    /// Runs checks at the same time from a pod on this node, each until the network deadline.
    pub async fn run(&self, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        self.run_within(namespace.options.deadlines.network, namespace, checks).await
    }

    pub async fn run_within(&self, deadline: Duration, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        if self.has_exec || checks.is_empty() {
            return self.by_exec(&self.client, deadline, namespace, checks).await;
        }
        let by_pod = |tasks| async move {
            let request = Request { deadline_ms: millis(deadline), tasks };
            let replies = one_shot::run(namespace, &self.name, one_shot::Network::Pod, request).await?;
            Ok(replies.into_iter().flat_map(|reply| reply.results).collect())
        };
        // One pod has one deadline.
        let (own, tasks) = (Batcher::default(), checks.iter().map(|check| check.task.clone()).collect());
        let batcher = if deadline == namespace.options.deadlines.network { &self.batcher } else { &own };
        check::observe(checks, (&self.name, &self.failed), batcher.run(tasks, BY_POD, by_pod).await?)
    }

    /// For checks that only this very pod can make.
    pub async fn run_in(&self, pod: &Running, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        self.needs_exec()?;
        self.by_exec(pod, namespace.options.deadlines.network, namespace, checks).await
    }

    /// From this very pod where there is exec, and otherwise from any.
    pub async fn run_from(
        &self,
        pod: &Running,
        deadline: Duration,
        namespace: &ProbeNamespace,
        checks: Vec<Check>,
    ) -> Seen {
        match self.has_exec {
            true => self.by_exec(pod, deadline, namespace, checks).await,
            false => self.run_within(deadline, namespace, checks).await,
        }
    }

    async fn by_exec(&self, pod: &Running, deadline: Duration, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        if checks.is_empty() {
            return Ok(Vec::new());
        }
        let ask = |request| async move {
            let results = pod.exec.ask(namespace, &pod.name, &request).await;
            results.map_err(|why| harness(&format!("asking the agent on {}", self.name), why))
        };
        let results = namespace.options.carry_out(deadline, (&self.name, &checks), ask).await?;
        check::observe(checks, (&self.name, &pod.failed), results)
    }
}

/// The kubelet tells pods the cluster's domain in their search path.
fn cluster_domain<'a>(namespace: &str, search: &'a [String]) -> &'a str {
    let prefix = format!("{namespace}.svc.");
    search.iter().find_map(|domain| domain.strip_prefix(&prefix)).unwrap_or("cluster.local").trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_cluster_domain_is_honoured() {
        let search = ["corp.test", "ns.svc.k8s.corp.test.", "svc.k8s.corp.test"].map(String::from);
        assert_eq!(cluster_domain("ns", &search), "k8s.corp.test");
        assert_eq!(cluster_domain("ns", &[]), "cluster.local");
    }
}
