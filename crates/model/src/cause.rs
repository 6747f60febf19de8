//! Root causes.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::Probe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// A [`CauseCode`]. It is text, so that a run with a code from a later release still opens.
    pub code: String,
    /// The lowest probe that the fault makes fail.
    pub layer: Probe,
    /// Where the fault lies, not every node that felt it.
    pub nodes: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// The command that runs just that probe again, on a cluster that was kept.
    pub rerun: String,
}

impl Cause {
    /// Where the fault lies, in words.
    pub fn place(&self) -> String {
        if self.nodes.is_empty() { "the cluster".to_owned() } else { self.nodes.join(", ") }
    }
}

/// `docs/causes.md` describes each. All but `Unknown` can also be caused on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CauseCode {
    ApiBlockedForPods,
    ApiEndpointUnroutable,
    PodNetworkBlocked,
    ForwardingBlocked,
    MtuBlackHole,
    ServiceProxyStale,
    KubeletDnsWrong,
    DnsDown,
    CniBroken,
    CniAgentStalled,
    CniWrongAddress,
    PodRangeExhausted,
    ImageUnavailable,
    KubeletUnreachable,
    LeftoverTaint,
    StorageBroken,
    PolicyNotEnforced,
    ApiUnreachable,
    JoinTokenInvalid,
    ProxyIntercepts,
    KubeadmConfMissing,
    EndpointPinnedToIp,
    Unknown,
}

impl CauseCode {
    pub const ALL: &[CauseCode] = CauseCode::VARIANTS;

    /// Whether it keeps a worker from joining, and so has to be caused before the join.
    pub fn strikes_at_join(self) -> bool {
        matches!(self, CauseCode::ApiUnreachable | CauseCode::JoinTokenInvalid | CauseCode::ProxyIntercepts)
    }

    /// Whether it shows only when the control plane comes back on another address.
    pub fn strikes_at_restart(self) -> bool {
        matches!(self, CauseCode::KubeadmConfMissing | CauseCode::EndpointPinnedToIp)
    }

    /// Whether it can be caused on a running cluster, and shows in the next round of probes.
    pub fn strikes_at_once(self) -> bool {
        self != CauseCode::Unknown && !self.strikes_at_join() && !self.strikes_at_restart()
    }

    /// Whether it is a fault of the whole cluster, and not of one worker.
    pub fn is_cluster_wide(self) -> bool {
        matches!(self, CauseCode::ApiEndpointUnroutable | CauseCode::DnsDown) || self.strikes_at_restart()
    }

    /// Whether causing it takes Calico.
    pub fn needs_calico(self) -> bool {
        matches!(self, CauseCode::CniAgentStalled | CauseCode::CniWrongAddress | CauseCode::PolicyNotEnforced)
    }

    /// Whether causing it takes knowing how the pod network is built.
    pub fn needs_known_cni(self) -> bool {
        self.needs_calico()
            || matches!(self, CauseCode::PodNetworkBlocked | CauseCode::PodRangeExhausted | CauseCode::CniBroken)
    }
}
