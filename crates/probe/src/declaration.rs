//! What a probe's file declares, and what it is given to work with.

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Node;
pub(crate) use nodeproof_model::{Path, Probe};
use serde_json::Value;

use crate::cluster::Role;
pub(crate) use crate::{
    Seen,
    check::Check,
    cluster::{Cluster, Work},
    namespace::ProbeNamespace,
    peers::Peers,
    permission::{Rule, Scope},
    probed_node::{Extras, ProbedNode},
};

/// All that there is to say of one probe. `cargo xtask generate` writes what follows from it.
pub struct Declaration {
    /// A variant of its own, for any but a user's check.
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
    /// Those that the first release's role lacks. Without them the probe is skipped, even in a gate.
    pub(crate) optional: &'static [Rule],
    /// The probes whose waivers also cover this one's exchanges between agents, since those are the same traffic.
    pub(crate) waived_with: &'static [Probe],
    /// Whether the control plane's pod does it too.
    pub(crate) on_control_plane: bool,
    /// Whether the peers do it among themselves too, so that a fault of theirs can be told from that of a node to prove.
    pub(crate) on_peers: bool,
    /// Gives the reason, where it does not.
    pub(crate) applies: fn(&Cluster) -> Seen<()>,
    /// Before the pods of a node to prove are created.
    pub(crate) prepare: Option<Prepare>,
    /// One more Service in front of such a node's server pod.
    pub(crate) service: Option<AnotherService>,
    pub(crate) phase: Phase,
    pub(crate) run: Run,
}

type Prepare = for<'a> fn(&'a ProbeNamespace, &'a PodNames) -> BoxFuture<'a, Seen<Extras>>;

/// How its name begins, and its spec.
pub(crate) type AnotherService = (&'static str, fn() -> Value);

pub(crate) struct PodNames {
    pub client: String,
    pub server: String,
}

impl PodNames {
    /// They are the same on a node that is not being proved.
    pub fn of(namespace: &ProbeNamespace, index: usize, role: Role) -> PodNames {
        let [client, server] = ["client", "server"].map(|pod| namespace.named(&format!("{pod}-{index}")));
        PodNames { server: if role == Role::Subject { server } else { client.clone() }, client }
    }
}

/// When a probe from the nodes' pods runs. Each phase ends on all nodes before the next begins.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// Like [`Phase::Alone`], with a short head start. These ask for something that the cluster takes its time over, and
    /// longer still beside the samples.
    First,
    /// Requests that take no other node. They are part of the next phase, but in a small cluster each node begins them as
    /// soon as its own pods run.
    Alone,
    Requests,
    /// These fill a link, and would make requests beside them late.
    Transfers,
    Soak,
}

pub(crate) enum Run {
    /// A prerequisite of the whole cluster. The `kube-system` pods with this label are the evidence of its failure.
    Once(fn(&Cluster) -> Work<'_>, Option<&'static str>),
    /// A prerequisite of each node. It gives the work of each of the cluster's members.
    OnNodes(fn(&Cluster) -> Vec<Work<'_>>),
    /// The round does it, as it starts a node's pods and finds a way to talk to them.
    SetUp,
    /// In its [`Phase`]. It gives the work of each node whose pods run.
    FromPods(for<'a> fn(&'a Peers<'a>) -> Vec<Work<'a>>),
    /// With a pod of its own, that sets off with the node's other pods. It is given the node's number, for its name.
    OwnPod(for<'a> fn(&'a ProbeNamespace, usize, &'a Node) -> Work<'a>),
    /// As the check of that name in the options says.
    UserCheck,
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
    optional: &[],
    waived_with: &[],
    on_control_plane: false,
    on_peers: false,
    applies: |_| Ok(()),
    prepare: None,
    service: None,
    phase: Phase::Requests,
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

    /// Whether it runs only in a round that is given time to soak.
    pub fn soaks(&self) -> bool {
        self.phase == Phase::Soak
    }
}
