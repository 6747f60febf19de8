//! The names of the probes.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

/// One column of the worker-by-probe matrix. The order is the order of display.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Probe {
    NodeReady,
    CniReady,
    ProxyReady,
    DnsReady,
    StorageClass,
    Scheduler,
    Api,
    Dns,
    PodNetwork,
    Service,
    Storage,
    Kubelet,
    Policy,
    /// What has to hold of a node that was restarted, before pods are tried on it.
    Restart,
    /// The user's own command, run on the proved cluster.
    Command,
}

impl Probe {
    /// Every probe of a round, prerequisites first. The runner itself finds the results of the last two columns.
    pub const ALL: &[Probe] = Probe::VARIANTS.split_at(Probe::Restart as usize).0;

    /// Whether this only waits for something that the cluster reports, and creates nothing.
    pub fn is_prerequisite(self) -> bool {
        self < Probe::Scheduler
    }

    /// The probes that must not have failed on a node for this one to be tried there.
    pub fn needs(self) -> &'static [Probe] {
        use Probe::*;
        match self {
            NodeReady | DnsReady | StorageClass | Restart | Command => &[],
            CniReady | ProxyReady => &[NodeReady],
            Scheduler => &[NodeReady, CniReady],
            PodNetwork | Kubelet | Policy => &[NodeReady, CniReady, Scheduler],
            Api | Service => &[NodeReady, CniReady, ProxyReady, Scheduler],
            Dns => &[NodeReady, CniReady, ProxyReady, DnsReady, Scheduler],
            Storage => &[NodeReady, CniReady, StorageClass, Scheduler],
        }
    }

    /// Whether this runs when `only` these probes are asked for. Asking for none is asking for all.
    pub fn is_chosen_by(self, only: &[Probe]) -> bool {
        only.is_empty() || only.iter().any(|chosen| *chosen == self || chosen.needs().contains(&self))
    }

    /// What a pass means, as a clause.
    pub fn proves(self) -> &'static str {
        match self {
            Probe::NodeReady => "the node has joined and reports Ready",
            Probe::CniReady => "the CNI's agent is ready on the node",
            Probe::ProxyReady => "kube-proxy is ready on the node",
            Probe::DnsReady => "the cluster's DNS Service has ready endpoints",
            Probe::StorageClass => "the cluster has a default StorageClass",
            Probe::Scheduler => "the scheduler places a pod on the node, and it runs",
            Probe::Api => "a pod makes an authenticated TLS request to the API Service",
            Probe::Dns => "a pod gets the right answers from every DNS server, over UDP and TCP",
            Probe::PodNetwork => "pods reach each other by address, with small and full-size payloads",
            Probe::Service => "a pod reaches a new Service by ClusterIP and NodePort",
            Probe::Storage => "a pod writes to a claim and reads it back",
            Probe::Kubelet => "logs and exec work through the API server",
            Probe::Policy => "a NetworkPolicy denies one connection while another still passes",
            Probe::Restart => "the node is back on its address, and nothing holds one that it has given up",
            Probe::Command => "the command that was given after `--` exits 0",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_are_complete_and_come_earlier() {
        for &probe in Probe::ALL {
            for need in probe.needs() {
                assert!(*need < probe, "{probe} needs the later {need}");
                assert!(need.needs().iter().all(|n| probe.needs().contains(n)), "{probe} lacks a need of {need}");
            }
        }
    }
}
