//! What to probe, and how long to wait.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use nodeproof_model::Probe;

use crate::poll::Unmet;

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The agent's image. The nodes must have it or be able to pull it.
    pub agent_image: String,
    /// The nodes to prove.
    pub nodes: Vec<String>,
    /// Further nodes to exchange traffic with. They get no findings, and are left out if not Ready.
    pub peers: Vec<String>,
    /// Run only these probes and those that they need. Empty means all.
    pub only: Vec<Probe>,
    /// Names outside the cluster to look up. No other outside name is ever asked for.
    pub resolve: Vec<String>,
    /// The keys of taints that are on the nodes by design, beside the quarantine's and the control plane's.
    pub tolerate: Vec<String>,
    pub cni: Cni,
    pub deadlines: Deadlines,
    /// Keep a clone of this to cut the waiting short while the round runs.
    pub ruled_out: RuledOut,
}

impl Options {
    pub fn new(agent_image: impl Into<String>, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Options {
            agent_image: agent_image.into(),
            nodes: nodes.into_iter().map(Into::into).collect(),
            peers: Vec::new(),
            only: Vec::new(),
            resolve: Vec::new(),
            tolerate: Vec::new(),
            cni: Cni::Detect,
            deadlines: Deadlines::default(),
            ruled_out: RuledOut::default(),
        }
    }

    /// Whether a probe is to run.
    pub fn wants(&self, probe: Probe) -> bool {
        probe.is_chosen_by(&self.only)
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
    /// Look for the DaemonSet of a well-known CNI. Without one, its probes are skipped.
    Detect,
    /// A DaemonSet of this name must be ready on every node.
    Agent { daemon_set: String, enforces_policy: bool },
    /// There is no agent, and so no NetworkPolicy. `name` is for the reason of the skips.
    Agentless { name: String },
}

/// Each is the longest that one phase may take. A healthy cluster waits for none of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deadlines {
    /// For all prerequisites together.
    pub prerequisites: Duration,
    /// For a pod to be placed and to run.
    pub pod_start: Duration,
    /// For a pod to get past a refusal: by the scheduler, of its image, or twice of its sandbox.
    pub pod_refused: Duration,
    /// For a connection to work. It has to outlast kube-proxy's `minSyncPeriod`.
    pub network: Duration,
    /// For logs or exec to answer.
    pub kubelet: Duration,
    /// For a claim to be bound, written and read.
    pub storage: Duration,
    pub cleanup: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Deadlines {
            prerequisites: Duration::from_secs(180),
            pod_start: Duration::from_secs(60),
            pod_refused: Duration::from_secs(15),
            network: Duration::from_secs(15),
            kubelet: Duration::from_secs(8),
            storage: Duration::from_secs(90),
            cleanup: Duration::from_secs(20),
        }
    }
}
