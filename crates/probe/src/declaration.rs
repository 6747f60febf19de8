//! What a probe's file declares, and what it is given to work with.

use futures::FutureExt;
use k8s_openapi::api::core::v1::Node;
pub(crate) use nodeproof_model::{Path, Probe};

use crate::ring::Ring;
pub(crate) use crate::{
    Seen,
    cluster::{Cluster, Work},
    namespace::ProbeNamespace,
    permission::{Rule, Scope},
    probed_node::{Check, ProbedNode},
};

/// All that there is to say of one probe. `cargo xtask generate` writes what follows from it.
pub struct Declaration {
    /// A new one is `Probe::Named`.
    pub probe: Probe,
    /// What a pass means, as a clause.
    pub proves: &'static str,
    /// The earlier probes that must not have failed on a node. What those need, this one needs too.
    pub needs: &'static [Probe],
    /// Failures are blamed from the lowest layer up. DNS and the API are high, as victims more often than culprits.
    pub layer: u8,
    /// Where to look when it fails for no known cause.
    pub advice: &'static str,
    /// The paths of its observations, with what the manual says of them.
    pub paths: &'static [(&'static [Path], &'static str)],
    /// Beyond those that every round takes.
    pub(crate) permissions: &'static [Rule],
    /// Whether the control plane's pod does it too.
    pub(crate) on_control_plane: bool,
    /// Gives the reason, where it does not.
    pub(crate) applies: fn(&Cluster) -> Seen<()>,
    pub(crate) run: Run,
}

pub(crate) enum Run {
    /// A prerequisite of the whole cluster. The `kube-system` pods with this label are the evidence of its failure.
    Once(fn(&Cluster) -> Work<'_>, Option<&'static str>),
    /// A prerequisite of each node. It gives the work of each of the cluster's members.
    OnNodes(fn(&Cluster) -> Vec<Work<'_>>),
    /// The round does it, as it starts a node's pods and finds a way to talk to them.
    SetUp,
    /// Once the pods of all nodes run. It gives the work of each of those nodes.
    FromPods(for<'a> fn(&'a Peers<'a>) -> Vec<Work<'a>>),
    /// With a pod of its own, under the given name, that sets off with the node's other pods.
    OwnPod(for<'a> fn(&'a ProbeNamespace, &'a str, &'a Node) -> Work<'a>),
}

/// What a declaration leaves out.
pub(crate) const USUAL: Declaration = Declaration {
    probe: Probe::Command,
    proves: "",
    needs: &[],
    layer: u8::MAX,
    advice: "",
    paths: &[],
    permissions: &[],
    on_control_plane: false,
    applies: |_| Ok(()),
    run: Run::SetUp,
};

impl Declaration {
    /// Whether it only waits for something that the cluster reports.
    pub fn is_prerequisite(&self) -> bool {
        matches!(self.run, Run::Once(..) | Run::OnNodes(_))
    }

    /// Whether it is awaited once for all nodes.
    pub fn is_cluster_wide(&self) -> bool {
        matches!(self.run, Run::Once(..))
    }
}

/// The nodes whose probe pods run, and who exchanges traffic with whom. A node's place is its index.
pub(crate) struct Peers<'a> {
    pub namespace: &'a ProbeNamespace,
    pub nodes: &'a [std::sync::Arc<ProbedNode>],
    pub ring: Ring,
}

impl Peers<'_> {
    /// The work of each node, given its place.
    pub fn each<'a, F: Future<Output = Seen> + Send + 'a>(&self, work: impl Fn(usize) -> F) -> Vec<Work<'a>> {
        (0..self.nodes.len()).map(|place| work(place).boxed()).collect()
    }
}
