//! What to probe, and how long to wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::future::BoxFuture;
use nodeproof_agent::{Reply, Request};
use nodeproof_model::{Outcome, Probe, Probing};
use tokio::sync::Semaphore;

use crate::{PullSecret, poll::Unmet, waits::Waits};

/// What one round is to do. Start from [`Options::new`], and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The agent's image. The nodes must have it or be able to pull it.
    pub agent_image: String,
    /// With what they pull it, if not with their own credentials. It is copied, which takes `create` on secrets.
    pub pull_secret: Option<PullSecret>,
    /// The nodes to prove.
    pub nodes: Vec<String>,
    /// Further nodes to exchange traffic with. They get no findings, and are left out if not Ready, or if they do not
    /// reach the others.
    pub peers: Vec<String>,
    /// Take the place of peers that are left out, in this order.
    pub spare_peers: Vec<String>,
    /// A namespace of the caller's to work in, in place of a new one. Only what the round has made is deleted.
    pub existing_namespace: Option<String>,
    /// The key of a taint that marks nodes as new, whatever their age. They get all of [`Deadlines::prerequisites`] to
    /// lose other startup taints and to get a serving certificate.
    pub startup_taint: Option<String>,
    /// Run only these probes and those that they need. Empty means all.
    pub only: Vec<Probe>,
    /// Names outside the cluster to look up. No other outside name is ever asked for.
    pub resolve: Vec<String>,
    /// The caller's own checks, limits and waivers, and what is opt-in.
    pub probing: Probing,
    /// Whether a check of the caller's that the cluster does not admit is an error, as it has to be in a gate, and not a skip.
    pub requires_checks: bool,
    #[doc(hidden)]
    pub in_node: Option<InNode>,
    #[doc(hidden)]
    pub waits: Option<Waits>,
    #[doc(hidden)]
    pub part: Option<Part>,
    /// For the round's namespace, or its account in an existing one.
    #[doc(hidden)]
    pub labels: BTreeMap<String, String>,
    /// The keys of taints that are on the nodes by design, beside the quarantine's and the control plane's.
    pub tolerate: Vec<String>,
    /// Probes to record as skipped, each with the reason.
    pub skip: BTreeMap<Probe, String>,
    /// What to expect of the pod network.
    pub cni: Cni,
    /// Whether the caller has made the cluster and knows that it has all the usual parts.
    ///
    /// Then a missing DNS Service, DaemonSet pod or volume is a failure and not a skip, the control
    /// plane has to take a pod, and a node that has long been NotReady is still waited for. A claim of the
    /// default class is given its node at once, without waiting for the scheduler to do that.
    pub promised: bool,
    /// On how many nodes at once pods are started, claims are tried, and probes are run. The default is 32.
    pub concurrency: usize,
    /// Empty until it is drawn, so that clones never share one by accident.
    pub(crate) namespace: String,
    /// The age from which [`remove_expired`](crate::remove_expired) takes the namespace for abandoned. The default is a day.
    pub lifetime: Duration,
    /// How long to wait for what.
    pub deadlines: Deadlines,
    /// Keep a clone of this to cut the waiting short while the round runs.
    pub ruled_out: RuledOut,
}

impl Options {
    /// Every probe, on these nodes.
    pub fn new(agent_image: impl Into<String>, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Options {
            agent_image: agent_image.into(),
            pull_secret: None,
            nodes: nodes.into_iter().map(Into::into).collect(),
            peers: Vec::new(),
            spare_peers: Vec::new(),
            existing_namespace: None,
            startup_taint: None,
            only: Vec::new(),
            resolve: Vec::new(),
            probing: Probing::default(),
            requires_checks: false,
            in_node: None,
            waits: None,
            part: None,
            labels: BTreeMap::new(),
            tolerate: Vec::new(),
            skip: BTreeMap::new(),
            cni: Cni::Detect,
            promised: false,
            concurrency: 32,
            namespace: String::new(),
            lifetime: Duration::from_hours(24),
            deadlines: Deadlines::default(),
            ruled_out: RuledOut::default(),
        }
    }

    /// Draws the name of the round's namespace now, and gives it.
    ///
    /// A caller that may be killed can write it down for [`remove_namespaces`](crate::remove_namespaces).
    /// From here on, these options and their clones serve one round only.
    pub fn settle_namespace(&mut self) -> String {
        if self.namespace.is_empty() {
            self.namespace = format!("nodeproof-{:010x}", fastrand::u64(..1 << 40));
        }
        self.namespace.clone()
    }

    /// Whether a probe is to run.
    pub fn wants(&self, probe: Probe) -> bool {
        probe.is_chosen_by(&self.only) && (self.probing.soak_ms.is_some() || !Probe::SOAKING.contains(&probe))
    }

    /// A new limit of [`Options::concurrency`] at once.
    pub(crate) fn turns(&self) -> Semaphore {
        Semaphore::new(self.concurrency.clamp(1, Semaphore::MAX_PERMITS))
    }

    /// Whether all the nodes to prove may be at work at once.
    pub(crate) fn is_small(&self) -> bool {
        self.nodes.len() <= self.concurrency
    }

    pub(crate) fn skipped(&self, probe: Probe) -> Option<Outcome> {
        self.skip.get(&probe).map(crate::skip)
    }
}

/// The only nodes that a round reads, so that its cost does not depend on the cluster's size.
#[derive(Clone, Debug)]
pub struct Part {
    /// Those to prove, their peers, and a control-plane node.
    pub nodes: Vec<String>,
    /// How many the cluster has in all.
    pub cluster_size: usize,
}

/// Runs the agent in a node itself, outside any pod. Only the maker of a cluster can.
#[derive(Clone)]
pub struct InNode(pub Arc<Ask>);

type Ask = dyn Fn(&str, Request) -> BoxFuture<'static, Result<Reply, String>> + Send + Sync;

impl InNode {
    pub(crate) async fn ask(&self, node: &str, request: Request) -> Result<Reply, String> {
        self.0(node, request).await
    }
}

impl std::fmt::Debug for InNode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("InNode")
    }
}

/// The nodes of which the caller has learnt, by its own means, that waiting will not help them.
#[derive(Clone, Debug, Default)]
pub struct RuledOut(Arc<Mutex<BTreeSet<String>>>);

impl RuledOut {
    /// From now on, a prerequisite or a pod that is not ready on this node has failed.
    pub fn insert(&self, node: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(node.to_owned());
    }

    pub(crate) fn settle(&self, node: &str, unmet: impl Into<Unmet>) -> Unmet {
        match unmet.into() {
            Unmet::Pending(error) if self.0.lock().unwrap_or_else(PoisonError::into_inner).contains(node) => {
                Unmet::Final(error)
            }
            unmet => unmet,
        }
    }
}

/// What to expect of the cluster's pod network.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cni {
    /// Look for the DaemonSet of a well-known CNI. Without one, `cni-ready` is skipped.
    Detect,
    /// A DaemonSet of this name must be ready on every node.
    Agent {
        /// In any namespace.
        daemon_set: String,
        /// Whether to run the `policy` probe.
        enforces_policy: bool,
    },
    /// The same, and whether policy is enforced is found by trying.
    Named {
        /// In any namespace.
        daemon_set: String,
    },
    /// There is no agent, and so no NetworkPolicy.
    Agentless {
        /// For the reason of the skips.
        name: String,
    },
}

/// Each is the longest that one phase may take. A healthy cluster waits for none of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deadlines {
    /// For all prerequisites together, and for an API server that has gone away to come back.
    pub prerequisites: Duration,
    /// For a pod to be placed and to run.
    pub pod_start: Duration,
    /// For a pod to get past a refusal: by the scheduler, of its image, or twice of its sandbox.
    pub pod_refused: Duration,
    /// For how long a pod's other deadlines are put off while its image is being pulled, or waits its turn for that.
    pub pull: Duration,
    /// For a connection to work. It has to outlast kube-proxy's `minSyncPeriod`.
    pub network: Duration,
    /// For logs or exec to answer. A busy node gets this once for every 8 s, or part of them, that its pods took to start.
    /// Silence is borne until the node has run a new pod, and four times as long if the other of the two has answered.
    pub kubelet: Duration,
    /// For a claim to be bound, written and read.
    pub storage: Duration,
    /// For a deleted pod to be gone.
    pub pod_stop: Duration,
    /// For a changed ConfigMap to reach a running pod.
    pub volume_update: Duration,
    /// For the API server to accept the deletion of the namespace.
    pub cleanup: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Deadlines {
            prerequisites: Duration::from_secs(180),
            pod_start: Duration::from_secs(60),
            pod_refused: Duration::from_secs(15),
            pull: Duration::from_secs(300),
            network: Duration::from_secs(15),
            kubelet: Duration::from_secs(8),
            storage: Duration::from_secs(90),
            pod_stop: Duration::from_secs(30),
            volume_update: Duration::from_secs(150),
            cleanup: Duration::from_secs(20),
        }
    }
}

impl Deadlines {
    /// These with more time, for a cluster whose watchers are backing off after an outage.
    pub(crate) fn lengthened(&self, by: Duration) -> Deadlines {
        let [pod_start, pod_refused, network, kubelet, storage, pod_stop] =
            [self.pod_start, self.pod_refused, self.network, self.kubelet, self.storage, self.pod_stop]
                .map(|it| it.saturating_add(by));
        Deadlines { pod_start, pod_refused, network, kubelet, storage, pod_stop, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clones_get_namespaces_of_their_own() {
        let mut first = Options::new("agent", ["a"]);
        let mut second = first.clone();
        assert_ne!(first.settle_namespace(), second.settle_namespace());
        assert_eq!(first.settle_namespace(), first.settle_namespace());
    }
}
