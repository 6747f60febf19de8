//! Finds, for every failed observation, the layer and the node in which the fault lies.
//!
//! Layers are taken from the bottom up. A failure that touches a node already at fault in a layer
//! beneath it is that fault's doing; only what is left over gets a blame of its own.

use nodeproof_model::{ErrorKind, Finding, NodeFacts, Observation, Path, Probe, Protocol};

use crate::Round;

/// DNS and the API come late, because they are more often victims than culprits.
const LAYERS: [Probe; 14] = [
    Probe::Restart,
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
const _: () = assert!(LAYERS.len() == Probe::ALL.len() + 1);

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

/// The layers that fail where the `kubernetes` Service leads nowhere. A CNI may need it to start a pod at all.
pub(crate) const NEEDS_API: [Probe; 4] = [Probe::NodeReady, Probe::CniReady, Probe::Scheduler, Probe::Api];

/// Whether the payload was too large for the smallest packet that every link carries.
pub(crate) fn is_large(seen: &Observation) -> bool {
    seen.size.is_some_and(|size| size > 576)
}

/// Whether its size can be why it failed. A connection that never opened had sent no payload yet.
pub(crate) fn was_too_large(seen: &Observation) -> bool {
    is_large(seen) && seen.failed_with(ErrorKind::ReplyTimeout)
}

pub(crate) fn assign(round: Round<'_>) -> Vec<Failure<'_>> {
    let mut failures: Vec<Failure> = Vec::new();
    for layer in LAYERS {
        let findings = round.findings.iter().filter(|finding| finding.probe == layer);
        let (mut explained, mut unexplained) = (Vec::new(), Vec::new());
        for (finding, seen) in findings.flat_map(|finding| finding.failures().map(move |seen| (finding, seen))) {
            let roots = failures.iter().filter(|failure| failure.is_root() && explains(round, failure, finding, seen));
            let mut beneath = roots.map(|root| root.blame);
            // The node's own fault is the better explanation, where there are several.
            let own = beneath.clone().find(|blame| blame.node == Some(&finding.node));
            match own.or_else(|| beneath.next()).or_else(|| for_want_of_a_route(round, finding, seen)) {
                Some(blame) => explained.push(Failure { finding, seen, blame }),
                None => unexplained.push((finding, seen)),
            }
        }
        failures.extend(explained);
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

/// Blames the cluster for what follows when no worker has a route to the API server's advertised address.
///
/// This is known from the nodes themselves, so it comes before any layer's own reasoning. Where some
/// workers do have the route, the fault lies with those that lack it, and the usual reasoning holds.
fn for_want_of_a_route<'a>(round: Round<'a>, finding: &Finding, seen: &Observation) -> Option<Blame<'a>> {
    let asked =
        round.nodes.iter().filter(|facts| !facts.control_plane && facts.works(Path::NodeToApiServer) == Some(true));
    let facts = round.facts(&finding.node).filter(|facts| facts.misses_api_endpoint())?;
    if !asked.into_iter().all(NodeFacts::misses_api_endpoint) || seen.path == Path::Join {
        return None;
    }
    if NEEDS_API.contains(&finding.probe) {
        return Some(Blame { layer: finding.probe, node: None });
    }
    // If that address is the control plane's own, everything else that needs the control plane fails too.
    let control_plane = round.nodes.iter().find(|facts| facts.control_plane)?.name.as_str();
    let cut_off =
        facts.seen(Path::NodeToNode).any(|to| to.target_node.as_deref() == Some(control_plane) && !to.worked());
    let needs_it = matches!(finding.probe, Probe::Kubelet | Probe::Dns) || seen.ends().any(|end| end == control_plane);
    (cut_off && needs_it).then_some(Blame { layer: Probe::Api, node: None })
}

/// Whether a failure in a lower layer accounts for this one.
fn explains(round: Round, root: &Failure, finding: &Finding, seen: &Observation) -> bool {
    let by_name = seen.failed_with(ErrorKind::Resolve);
    let rests_on = match (finding.probe, root.blame.layer) {
        (Probe::Api, Probe::Dns | Probe::DnsReady) => by_name,
        (Probe::Service | Probe::Dns | Probe::Api | Probe::Policy, Probe::PodNetwork) => {
            is_same_traffic(root.seen, seen)
        }
        (Probe::Dns | Probe::Api, Probe::Service) => {
            // Only a proxy that fails older Services as well can be what fails these.
            let mut lookups = round.finding(Probe::Dns, &finding.node).into_iter().flat_map(|dns| &dns.observations);
            let older_work = lookups.any(|lookup| lookup.path == Path::DnsService && lookup.worked());
            !older_work && seen.path != Path::DnsEndpoint && root.blame.node == Some(&finding.node)
        }
        (probe, layer) => probe.needs().contains(&layer),
    };
    // A lookup through the Service may be served by any of its endpoints.
    let lookups = round
        .finding(Probe::Dns, &finding.node)
        .filter(|_| by_name || finding.probe == Probe::Dns && seen.target_node.is_none());
    let servers = lookups
        .into_iter()
        .flat_map(|dns| &dns.observations)
        .filter(|other| other.path == Path::DnsEndpoint && !other.worked());
    let mut touched = seen.ends().chain(servers.flat_map(Observation::ends)).chain([finding.node.as_str()]);
    rests_on && root.blame.node.is_none_or(|node| touched.any(|one| one == node))
}

/// Whether what the mesh lost is the kind of packet that this request needs.
fn is_same_traffic(lost: &Observation, seen: &Observation) -> bool {
    let by_name = seen.failed_with(ErrorKind::Resolve);
    let to_api = matches!(seen.path, Path::ApiByIp | Path::ApiByName) && !by_name;
    if was_too_large(lost) {
        // Of all the other requests, only a TLS handshake fills a packet.
        return to_api && seen.failed_with(ErrorKind::ReplyTimeout);
    }
    // The API server is on its node's network, and the policy's pods are both on one node.
    let crosses = !to_api && !matches!(seen.path, Path::PolicyAllowed | Path::PolicyDenied);
    let protocol = if by_name && seen.path == Path::ApiByName { Some(Protocol::Udp) } else { seen.protocol };
    let was_lost = seen.was_lost() || by_name && seen.path == Path::ApiByName;
    was_lost && protocol == lost.protocol && (crosses || lost.path == Path::SameNode)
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
