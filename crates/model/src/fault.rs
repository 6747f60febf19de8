//! Faults on purpose.

use nodeproof_names::Name;
use serde::{Deserialize, Serialize};

/// A fault to cause on purpose. It has the code of the cause that should be found for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub code: Name,
    pub node: String,
}

/// What planning has to know of a fault that can be caused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FaultKind {
    pub code: Name,
    pub moment: Moment,
    /// Whether it is a fault of the whole cluster, and not of one worker.
    pub is_cluster_wide: bool,
    pub network: Network,
}

/// When a fault has to be caused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// On a running cluster. It shows in the next round of probes.
    Running,
    /// Before the join that it spoils.
    Join,
    /// Before the control plane comes back on another address.
    Restart,
}

/// The pod network that it takes to cause a fault.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Network {
    Any,
    /// Calico or the routed network.
    Known,
    Calico,
}
