//! A node whose probe pods run, and how checks that are made from it become observations.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::Service;
use nodeproof_agent::{PORT, PodInfo, Request, Task, TaskResult};
use nodeproof_model::{ErrorKind, Observation, Path, Protocol};
use tokio::time::timeout;

use crate::{Seen, batch::Batcher, channel, cluster::Role, harness, namespace::ProbeNamespace, poll::millis};

/// Beyond a request's own deadline: time to connect, and for an attempt that began just before it.
const SLACK: Duration = Duration::from_secs(20);
/// How long to gather requests, and how many tasks one call takes. They travel in a URL, which proxies hold to 8 KB.
const BY_EXEC: (Duration, usize) = (Duration::from_millis(10), 36);
/// A CNI sets pods up one at a time, so it pays to wait longer for company.
const BY_POD: (Duration, usize) = (Duration::from_millis(300), channel::TASKS_PER_POD);

pub(crate) struct ProbedNode {
    pub name: String,
    /// The node's own.
    pub addresses: Vec<IpAddr>,
    pub role: Role,
    /// Makes the requests.
    pub client: Running,
    /// Answers them. On a node that is not being proved it is the same pod as `client`.
    pub server: Running,
    /// False where the kubelet cannot be reached from the API server. Then requests go by one-shot pods.
    pub has_exec: bool,
    pub batcher: Batcher,
    /// What the agent in `client` sees of its pod.
    pub info: PodInfo,
    /// The Service in front of `server`, and the wait for its EndpointSlice.
    pub service: Seen<(Service, Observation)>,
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

/// A task, and what its result will be an observation of.
pub(crate) struct Check {
    pub path: Path,
    pub target_node: Option<String>,
    pub task: Task,
}

impl Check {
    pub fn new(path: Path, task: Task) -> Check {
        Check { path, target_node: None, task }
    }

    /// An exchange that the serving pod of `to` has to answer, whatever the address.
    pub fn echo(
        namespace: &ProbeNamespace,
        path: Path,
        to: &ProbedNode,
        address: SocketAddr,
        protocol: Protocol,
        size: u32,
    ) -> Check {
        let task = Task::Echo { address, protocol, size, expect: namespace.identity(&to.server.name) };
        Check { path, target_node: Some(to.name.clone()), task }
    }

    pub fn observe(self, source: &str, result: TaskResult) -> Observation {
        let mut seen = self.task.observe(self.path, source, result);
        seen.target_node = self.target_node;
        seen
    }
}

impl ProbedNode {
    /// The API Service's absolute name. A partly qualified one would test the resolver's habits, not DNS.
    pub fn api_name(&self, namespace: &ProbeNamespace) -> String {
        format!("kubernetes.default.svc.{}.", cluster_domain(&namespace.name, &self.info.search))
    }

    /// Runs checks at the same time from this node's client pod, each until the network deadline.
    pub async fn run(&self, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        self.run_with(&self.batcher, namespace, checks).await
    }

    /// For a probe that has more to do afterwards, and should not wait for the slowest of the others.
    pub async fn run_alone(&self, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        self.run_with(&Batcher::default(), namespace, checks).await
    }

    async fn run_with(&self, execs: &Batcher, namespace: &ProbeNamespace, checks: Vec<Check>) -> Seen {
        let tasks: Vec<Task> = checks.iter().map(|check| check.task.clone()).collect();
        let by_pod = |tasks: Vec<Task>| async move {
            Ok(channel::one_shot(namespace, &self.name, &tasks)
                .await?
                .into_iter()
                .flat_map(|reply| reply.results)
                .collect())
        };
        let results = match self.has_exec {
            _ if tasks.is_empty() => Vec::new(),
            true => execs.run(tasks, BY_EXEC, |tasks| self.by_exec(namespace, tasks)).await?,
            false => self.batcher.run(tasks, BY_POD, by_pod).await?,
        };
        Ok(checks.into_iter().zip(results).map(|(check, result)| check.observe(&self.name, result)).collect())
    }

    async fn by_exec(&self, namespace: &ProbeNamespace, tasks: Vec<Task>) -> Seen<Vec<TaskResult>> {
        let deadline = namespace.options.deadlines.network;
        let request = Request { deadline_ms: millis(deadline), tasks };
        let limit = deadline + SLACK;
        let timed_out = |_| Err(ErrorKind::ReplyTimeout.error(format!("exec did not answer in {limit:?}")));
        let call = || timeout(limit, channel::exec(namespace, &self.client.name, &request)).unwrap_or_else(timed_out);
        // Exec has worked on this pod, so one failure is bad luck. Every task may be done twice.
        let reply = match call().await {
            Err(error) if error.kind != ErrorKind::ReplyTimeout => call().await,
            reply => reply,
        };
        Ok(reply.map_err(|error| harness(&format!("asking the agent on {}", self.name), error))?.results)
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
