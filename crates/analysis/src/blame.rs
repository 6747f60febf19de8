//! Finds, for every failed observation, the layer and the node in which the fault lies.
//!
//! Layers are taken from the bottom up. A failure that touches a node already at fault in a layer
//! beneath it is that fault's doing; only what is left over gets a blame of its own.

use nodeproof_model::{ErrorKind, Finding, Observation, Path, Probe};

use crate::Round;

/// DNS and the API come late, because they are more often victims than culprits.
const LAYERS: [Probe; 13] = [
    Probe::NodeReady,
    Probe::CniReady,
    Probe::ProxyReady,
    Probe::DnsReady,
    Probe::StorageClass,
    Probe::Scheduler,
    Probe::Kubelet,
    Probe::PodNetwork,
    Probe::Service,
    Probe::Dns,
    Probe::Api,
    Probe::Storage,
    Probe::Policy,
];
const _: () = assert!(LAYERS.len() == Probe::ALL.len());

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Blame<'a> {
    pub layer: Probe,
    /// `None` for a fault of the whole cluster.
    pub node: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure<'a> {
    pub finding: &'a Finding,
    pub seen: &'a Observation,
    pub blame: Blame<'a>,
}

impl Failure<'_> {
    /// Whether this is the fault showing itself, and not a consequence in a higher layer.
    pub fn is_root(&self) -> bool {
        self.blame.layer == self.finding.probe
    }
}

pub(crate) fn assign(round: Round<'_>) -> Vec<Failure<'_>> {
    let mut failures: Vec<Failure> = Vec::new();
    for layer in LAYERS {
        let findings = round.findings.iter().filter(|finding| finding.probe == layer);
        let mut unexplained = Vec::new();
        for (finding, seen) in findings.flat_map(|finding| finding.failures().map(move |seen| (finding, seen))) {
            let mut beneath =
                failures.iter().map(|failure| failure.blame).filter(|blame| explains(*blame, finding, seen));
            // The node's own fault is the better explanation, where there are several.
            match beneath.clone().find(|blame| blame.node == Some(&finding.node)).or_else(|| beneath.next()) {
                Some(blame) => failures.push(Failure { finding, seen, blame }),
                None => unexplained.push((finding, seen)),
            }
        }
        let culprits = if layer == Probe::PodNetwork { mesh_culprits(round, &unexplained) } else { Vec::new() };
        failures.extend(unexplained.into_iter().map(|(finding, seen)| {
            let node = match layer {
                Probe::DnsReady | Probe::StorageClass => None,
                Probe::Dns if fails_everywhere(round, seen) => None,
                _ => {
                    let mut at_an_end = culprits.iter().copied().filter(|node| seen.ends().any(|end| end == *node));
                    let own = at_an_end.clone().find(|node| *node == finding.node);
                    own.or_else(|| at_an_end.next()).or(Some(&finding.node))
                }
            };
            Failure { finding, seen, blame: Blame { layer, node } }
        }));
    }
    failures
}

/// Whether a fault in a lower layer accounts for this failure.
fn explains(blame: Blame, finding: &Finding, seen: &Observation) -> bool {
    let by_name = seen.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Resolve);
    let rests_on = match (finding.probe, blame.layer) {
        (Probe::Api, Probe::Dns | Probe::DnsReady) => by_name,
        (Probe::Service | Probe::Dns | Probe::Api | Probe::Policy, Probe::PodNetwork) => true,
        (Probe::Dns | Probe::Api, Probe::Service) => {
            seen.path != Path::DnsEndpoint && blame.node == Some(&finding.node)
        }
        (probe, layer) => probe.needs().contains(&layer),
    };
    // A lookup through the Service may be served by any of its endpoints.
    let servers =
        finding.observations.iter().filter(|other| other.path == Path::DnsEndpoint && seen.target_node.is_none());
    let mut touched = seen.ends().chain(servers.flat_map(Observation::ends)).chain([finding.node.as_str()]);
    rests_on && blame.node.is_none_or(|node| touched.any(|one| one == node))
}

/// The fewest nodes that lie on every failed path of the mesh, the likeliest first.
fn mesh_culprits<'a>(round: Round<'a>, failed: &[(&'a Finding, &'a Observation)]) -> Vec<&'a str> {
    // A path between two workers is in the findings of both, and must count once.
    let mut open: Vec<&Observation> = Vec::new();
    for (_, seen) in failed {
        if !open.contains(seen) {
            open.push(seen);
        }
    }
    let mut culprits = Vec::new();
    loop {
        let weight = |node: &&str| {
            let on = || open.iter().filter(|seen| seen.ends().any(|end| end == *node));
            let alone = on().any(|seen| seen.ends().all(|end| end == *node));
            // Where the evidence is even, the newcomer is suspected before the control plane.
            (alone, on().count(), round.workers.iter().any(|worker| worker == node))
        };
        let Some(culprit) = open.iter().flat_map(|seen| seen.ends()).max_by_key(weight) else { return culprits };
        open.retain(|seen| seen.ends().all(|end| end != culprit));
        culprits.push(culprit);
    }
}

/// Whether several nodes made this same lookup, and it failed on them all.
fn fails_everywhere(round: Round, seen: &Observation) -> bool {
    // Each node looks up a short name of its own.
    let same = |other: &&Observation| {
        (other.path, other.protocol) == (seen.path, seen.protocol)
            && (other.target == seen.target || seen.path == Path::DnsSearchPath)
    };
    let lookups = round.findings.iter().filter(|finding| finding.probe == Probe::Dns);
    let tries: Vec<&Observation> = lookups.filter_map(|finding| finding.observations.iter().find(same)).collect();
    tries.len() > 1 && tries.iter().all(|other| other.error.is_some())
}
