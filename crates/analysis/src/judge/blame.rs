//! Finds, for every failed observation, the layer and the node in which the fault lies.
//!
//! Layers are taken from the bottom up. A failure that touches a node already at fault in a layer
//! beneath it is that fault's doing; only what is left over gets a blame of its own.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use nodeproof_model::{ErrorKind, Finding, NodeFacts, Observation, Path, Probe, Protocol};

use super::round::Known;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

pub(crate) fn assign<'a>(round: &Known<'a>) -> Vec<Failure<'a>> {
    let (mut failures, everywhere) = (Vec::<Failure>::new(), failing_everywhere(round));
    // The places in `failures` of the faults themselves, by the node that they lie on.
    let mut roots: HashMap<Option<&str>, Vec<usize>> = HashMap::new();
    let is_cut_off = has_no_route(round);
    let layers: BTreeSet<_> = round.findings.iter().map(|finding| (finding.probe.layer(), finding.probe)).collect();
    for (_, layer) in layers {
        let findings = round.findings.iter().filter(|finding| finding.probe == layer);
        let (mut explained, mut unexplained) = (Vec::new(), Vec::new());
        for (finding, seen) in findings.flat_map(|finding| finding.failures().map(move |seen| (finding, seen))) {
            let first_on = |node| {
                let mut there = roots.get(&node)?.iter().copied();
                there.find(|root| explains(round, &failures[*root], finding, seen))
            };
            // The node's own fault is the better explanation, where there are several.
            let elsewhere = || touched(round, finding, seen).map(Some).chain([None]).filter_map(first_on).min();
            let beneath = first_on(Some(&finding.node)).or_else(elsewhere).map(|root| failures[root].blame);
            match beneath.or_else(|| for_want_of_a_route(round, finding, seen).filter(|_| is_cut_off)) {
                Some(blame) => explained.push(Failure { finding, seen, blame }),
                None => unexplained.push((finding, seen)),
            }
        }
        let earlier = failures.len();
        failures.extend(explained);
        let ranks = if layer == Probe::PodNetwork { mesh_culprits(round, &unexplained) } else { HashMap::new() };
        failures.extend(unexplained.into_iter().map(|(finding, seen)| {
            let node = match layer {
                _ if layer.is_cluster_wide() => None,
                Probe::Dns if everywhere.contains(&lookup(seen)) => None,
                _ => {
                    let at_an_end = seen.ends().filter_map(|end| Some((end != finding.node, ranks.get(end)?, end)));
                    Some(at_an_end.min().map_or(finding.node.as_str(), |(.., end)| end))
                }
            };
            Failure { finding, seen, blame: Blame { layer, node } }
        }));
        // A fault of the whole cluster shows in the same way on many nodes, and once is enough to explain by.
        let mut shown = HashSet::new();
        for (place, failure) in failures.iter().enumerate().skip(earlier).filter(|(_, failure)| failure.is_root()) {
            let seen = failure.seen;
            if shown.insert((failure.blame, seen.path, seen.protocol, was_too_large(seen))) {
                roots.entry(failure.blame.node).or_default().push(place);
            }
        }
    }
    failures
}

/// Whether every worker that reaches the API server lacks a route to its advertised address.
fn has_no_route(round: &Known) -> bool {
    let workers = round.nodes.iter().filter(|facts| !facts.control_plane);
    workers.filter(|facts| facts.works(Path::NodeToApiServer) == Some(true)).all(NodeFacts::misses_api_endpoint)
}

/// Blames the cluster for what follows when no worker has a route to the API server's advertised address.
///
/// This is known from the nodes themselves, so it comes before any layer's own reasoning. Where some
/// workers do have the route, the fault lies with those that lack it, and the usual reasoning holds.
fn for_want_of_a_route<'a>(round: &Known<'a>, finding: &Finding, seen: &Observation) -> Option<Blame<'a>> {
    let facts = round.facts(&finding.node).filter(|facts| facts.misses_api_endpoint() && seen.path != Path::Join)?;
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

/// Whether a failure in a lower layer, on a node that this one has touched, accounts for it.
fn explains(round: &Known, root: &Failure, finding: &Finding, seen: &Observation) -> bool {
    let by_name = seen.failed_with(ErrorKind::Resolve);
    match (finding.probe, root.blame.layer) {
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
    }
}

/// The nodes that a request has, or may have, gone by.
fn touched<'a>(round: &Known<'a>, finding: &'a Finding, seen: &'a Observation) -> impl Iterator<Item = &'a str> {
    // A lookup through the Service may be served by any of its endpoints.
    let looks_up = seen.failed_with(ErrorKind::Resolve) || finding.probe == Probe::Dns && seen.target_node.is_none();
    let lookups = round.finding(Probe::Dns, &finding.node).filter(|_| looks_up);
    let servers = lookups.into_iter().flat_map(Finding::failures).filter(|other| other.path == Path::DnsEndpoint);
    seen.ends().chain(servers.flat_map(Observation::ends))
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

/// The fewest nodes that lie on every failed path of the mesh, each with its rank, 0 for the likeliest.
fn mesh_culprits<'a>(round: &Known<'a>, failed: &[(&'a Finding, &'a Observation)]) -> HashMap<&'a str, usize> {
    // For each node, how many paths fail between it and each other one.
    let mut open: BTreeMap<&str, BTreeMap<&str, usize>> = BTreeMap::new();
    // A path between two workers is in the findings of both, and must count once.
    let (mut counted, mut last) = (HashSet::new(), HashMap::new());
    for (_, seen) in failed {
        let (Some(from), Some(to)) = (seen.ends().next(), seen.ends().last()) else { continue };
        if counted.insert((from, to, &seen.target, seen.protocol, seen.size)) {
            *open.entry(from).or_default().entry(to).or_default() += 1;
            *open.entry(to).or_default().entry(from).or_default() += usize::from(from != to);
            last.extend([(from, 2 * counted.len()), (to, 2 * counted.len() + 1)]);
        }
    }
    let (workers, mut ranks): (HashSet<&str>, _) = (round.workers.iter().map(String::as_str).collect(), HashMap::new());
    loop {
        let weight = |(node, paths): &(&&str, &BTreeMap<&str, usize>)| {
            // Where the evidence is even, the newcomer is suspected before the control plane.
            (
                paths.contains_key(*node),
                paths.values().sum::<usize>(),
                workers.contains(*node),
                last.get(*node).copied(),
            )
        };
        let suspects = open.iter().filter(|(_, paths)| !paths.is_empty());
        let Some((&culprit, _)) = suspects.max_by_key(weight) else { return ranks };
        for other in open.remove(culprit).unwrap_or_default().into_keys() {
            open.get_mut(other).and_then(|paths| paths.remove(culprit));
        }
        ranks.insert(culprit, ranks.len());
    }
}

type Lookup<'a> = (Path, Option<Protocol>, &'a str);

/// What makes lookups from different nodes the same one.
fn lookup(seen: &Observation) -> Lookup<'_> {
    // Each node looks up a short name of its own.
    (seen.path, seen.protocol, if seen.path == Path::DnsSearchPath { "" } else { &seen.target })
}

/// The lookups that several nodes made, and that failed on them all.
fn failing_everywhere<'a>(round: &Known<'a>) -> HashSet<Lookup<'a>> {
    let mut tries: HashMap<Lookup, (HashSet<&str>, bool)> = HashMap::new();
    for finding in round.findings.iter().filter(|finding| finding.probe == Probe::Dns) {
        for seen in &finding.observations {
            let (nodes, worked) = tries.entry(lookup(seen)).or_default();
            nodes.insert(&finding.node);
            *worked |= seen.worked();
        }
    }
    tries.into_iter().filter(|(_, (nodes, worked))| nodes.len() > 1 && !worked).map(|(lookup, _)| lookup).collect()
}
