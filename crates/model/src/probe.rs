//! The names of the probes, and what readers of a run have to know of each.

use std::{cmp::Ordering, str::FromStr};

use nodeproof_names::{Name, open_enum};

open_enum! {
    /// One column of the worker-by-probe matrix. The order is the order of display. A user's check is `Named`.
    #[non_exhaustive]
    Probe in "kebab-case" {
        NodeReady, CniReady, ProxyReady, DnsReady, StorageClass,
        Scheduler, Api, Dns, PodNetwork, Service, Storage, Kubelet, Policy,
        Throughput, Hairpin, SourceAddress, EndpointRemoval, HostNetwork, HostPort, Webhook, PortForward, Egress,
        Readiness, Volumes, Limits, Deletion, Soak, VolumeUpdates,
        /// What has to hold of a node that was restarted, before pods are tried on it.
        Restart,
        /// The user's own command, run on the proved cluster.
        Command,
    }
}

/// The part of a probe's declaration that crates without a Kubernetes client need.
struct Traits {
    needs: &'static [Probe],
    layer: u8,
    is_prerequisite: bool,
    is_cluster_wide: bool,
    proves: &'static str,
    advice: &'static str,
}

// `DECLARED` and `TRAITS`, in the same order, and how many of them are in every round.
include!("probe/declared.rs");

/// Of a user's check, or a later release's probe.
const UNKNOWN: Traits = Traits {
    needs: &[Probe::NodeReady, Probe::CniReady, Probe::ProxyReady, Probe::DnsReady, Probe::Scheduler],
    layer: u8::MAX,
    is_prerequisite: false,
    is_cluster_wide: false,
    proves: "the release that ran it says so; this one does not know the probe",
    advice: "Look at the probe's evidence.",
};
const RESTART: Traits = Traits {
    needs: &[],
    layer: 0,
    proves: "the node is back on its address, and nothing holds one that it has given up",
    advice: "Look at the node's console and the kubelet's journal.",
    ..UNKNOWN
};
const COMMAND: Traits = Traits { needs: &[], proves: "the command that was given after `--` exits 0", ..UNKNOWN };
/// The runner itself finds the results of these.
const LAST: [Probe; 2] = [Probe::Restart, Probe::Command];

impl Probe {
    /// Every probe of a round, prerequisites first.
    pub const ALL: &[Probe] = DECLARED.split_at(IN_EVERY_ROUND).0;
    /// Those that a round has only if it is given time to soak.
    pub const SOAKING: &[Probe] = DECLARED.split_at(IN_EVERY_ROUND).1;

    fn traits(self) -> &'static Traits {
        match self {
            Probe::Restart => &RESTART,
            Probe::Command => &COMMAND,
            _ => DECLARED.iter().position(|probe| *probe == self).map_or(&UNKNOWN, |place| &TRAITS[place]),
        }
    }

    /// Whether this only waits for something that the cluster reports, and creates nothing.
    pub fn is_prerequisite(self) -> bool {
        self.traits().is_prerequisite
    }

    /// Whether it is awaited once for the whole cluster, and so is no node's fault.
    pub fn is_cluster_wide(self) -> bool {
        self.traits().is_cluster_wide
    }

    /// The probes that must not have failed on a node for this one to be tried there.
    pub fn needs(self) -> &'static [Probe] {
        self.traits().needs
    }

    /// Whether this runs when `only` these probes are asked for. Asking for none is asking for all.
    pub fn is_chosen_by(self, only: &[Probe]) -> bool {
        only.is_empty() || only.iter().any(|chosen| *chosen == self || chosen.needs().contains(&self))
    }

    /// Failures are blamed from the lowest layer up.
    pub fn layer(self) -> u8 {
        self.traits().layer
    }

    /// What a pass means, as a clause.
    pub fn proves(self) -> &'static str {
        self.traits().proves
    }

    /// Where to look when it fails for no known cause.
    pub fn advice(self) -> &'static str {
        self.traits().advice
    }
}

/// Those that this release does not know come last, by name.
impl Ord for Probe {
    fn cmp(&self, other: &Probe) -> Ordering {
        let place = |probe: &Probe| {
            let name = if let Probe::Named(name) = probe { *name } else { Name("") };
            (DECLARED.iter().chain(&LAST).position(|known| known == probe).unwrap_or(usize::MAX), name)
        };
        place(self).cmp(&place(other))
    }
}

impl PartialOrd for Probe {
    fn partial_cmp(&self, other: &Probe) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Takes only the probes that this release knows.
impl FromStr for Probe {
    type Err = strum::ParseError;

    fn from_str(text: &str) -> Result<Probe, Self::Err> {
        DECLARED.iter().chain(&LAST).copied().find(|probe| probe.to_string() == text).ok_or(Self::Err::VariantNotFound)
    }
}

impl TryFrom<&str> for Probe {
    type Error = strum::ParseError;

    fn try_from(text: &str) -> Result<Probe, Self::Error> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_are_complete_and_come_earlier() {
        for &probe in DECLARED {
            for need in probe.needs() {
                assert!(*need < probe, "{probe} needs the later {need}");
                assert!(need.needs().iter().all(|n| probe.needs().contains(n)), "{probe} lacks a need of {need}");
            }
        }
    }
}
