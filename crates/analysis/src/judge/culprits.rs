//! On whom a failure lies that nothing beneath it explains: on one of its ends, on both, or on the cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use nodeproof_model::{ErrorKind, Family, Finding, Observation, Path, Probe, Protocol};

use super::{
    failure::{is_degraded, is_large},
    round::Known,
};

/// These try each link both ways, and put what they see in the findings of both ends.
const OF_LINKS: [Probe; 3] = [Probe::PodNetwork, Probe::Throughput, Probe::SourceAddress];

type Failed<'a> = (&'a Finding, &'a Observation);

type Kind = (Path, Option<Protocol>, Option<Family>, bool);

/// What makes two requests the same kind of traffic.
pub(super) fn kind(seen: &Observation) -> Kind {
    (seen.path, seen.protocol, seen.family, is_large(seen))
}

fn link(seen: &Observation) -> Option<(&str, &str)> {
    Some((seen.ends().next()?, seen.ends().last()?))
}

/// Of one layer.
pub(super) struct Culprits<'a> {
    round: &'a Known<'a>,
    everywhere: HashSet<Target<'a>>,
    /// The kinds of traffic that pass between no two nodes, for a reason that is none of theirs.
    blocked: HashSet<Kind>,
    /// The nodes that lie on the failed links, 0 for the likeliest. The ends of a tie have the same.
    ranks: HashMap<&'a str, usize>,
    /// How many tries were lost between each node and each other one, in any layer.
    losses: HashMap<&'a str, HashMap<&'a str, u64>>,
}

impl<'a> Culprits<'a> {
    pub fn among(round: &'a Known<'a>, findings: &[&'a Finding], failed: &[Failed<'a>]) -> Culprits<'a> {
        let mut losses: HashMap<&str, HashMap<&str, u64>> = HashMap::new();
        for seen in round.findings.iter().flat_map(|finding| &finding.observations) {
            if let Some(((from, to), lost)) = link(seen).zip(seen.lost.filter(|lost| *lost > 0)) {
                *losses.entry(from).or_default().entry(to).or_default() += u64::from(lost);
                *losses.entry(to).or_default().entry(from).or_default() += u64::from(lost);
            }
        }
        let mut culprits = Culprits {
            round,
            everywhere: failing_everywhere(findings),
            blocked: blocked_between_all(round, findings),
            ranks: HashMap::new(),
            losses,
        };
        if findings.iter().any(|finding| OF_LINKS.contains(&finding.probe)) {
            let failed =
                Vec::from_iter(failed.iter().copied().filter(|(_, seen)| !culprits.blocked.contains(&kind(seen))));
            culprits.rank(findings, &failed);
        }
        culprits
    }

    /// `None` stands for the cluster.
    pub fn of(&self, finding: &'a Finding, seen: &'a Observation) -> Vec<Option<&'a str>> {
        if self.is_the_cluster_s(finding, seen) {
            return vec![None];
        }
        let mut ranked: Vec<_> = seen.ends().filter_map(|end| Some((self.ranks.get(end)?, end))).collect();
        ranked.dedup();
        let own = finding.node.as_str();
        match ranked[..] {
            [(one, from), (other, to)] if one == other => vec![Some(from), Some(to)],
            [_, ..] => vec![ranked.into_iter().min_by_key(|(rank, end)| (*end != own, *rank)).map(|(_, end)| end)],
            [] => vec![Some(self.peer_at_fault(finding, seen).or_else(|| self.far_end(finding, seen)).unwrap_or(own))],
        }
    }

    fn is_the_cluster_s(&self, finding: &Finding, seen: &Observation) -> bool {
        // Through the Service, a replica that is dead shows as loss.
        let has_dead_replica = || {
            self.everywhere.iter().any(|(path, protocol, _)| (*path, *protocol) == (Path::DnsEndpoint, seen.protocol))
        };
        finding.probe.is_cluster_wide()
            || shared(finding, seen).is_some_and(|it| self.everywhere.contains(&it))
            || self.blocked.contains(&kind(seen))
            || finding.probe == Probe::Dns && seen.target_node.is_none() && seen.is_lossy() && has_dead_replica()
            || seen.path == Path::Claim && seen.failed_with(ErrorKind::NotFound)
    }

    /// A peer at the other end, if the node does the same with others and the peer is not seen to.
    fn peer_at_fault(&self, finding: &Finding, seen: &'a Observation) -> Option<&'a str> {
        let peer = seen.ends().find(|end| *end != finding.node && self.round.is_peer(end))?;
        let all = || {
            let findings = self.round.findings.iter().filter(|it| it.probe == finding.probe);
            findings
                .flat_map(|it| &it.observations)
                .filter(|it| kind(it) == kind(seen) && it.source_node != it.target_node)
        };
        let is_source = |it: &Observation, node: &str| it.source_node.as_deref() == Some(node);
        let alike = |node| {
            all().filter(move |it| it.ends().any(|end| end == node) && is_source(it, node) == is_source(seen, node))
        };
        let fails_with_others = alike(peer).any(|it| it.is_failure() && it.ends().all(|end| end != finding.node));
        let is_doubtful = fails_with_others || !alike(peer).any(Observation::worked);
        // Between two peers, the only other partner may be the node to prove.
        let is_cleared =
            alike(&finding.node).any(Observation::worked) || fails_with_others && self.round.is_peer(&finding.node);
        (is_doubtful && is_cleared).then_some(peer)
    }

    /// The other end of a request, if that has plainly more trouble of this kind than the node whose finding it is.
    fn far_end(&self, finding: &Finding, seen: &'a Observation) -> Option<&'a str> {
        let other = seen.ends().find(|end| *end != finding.node).filter(|_| seen.was_lost() || is_degraded(seen))?;
        let works_elsewhere = finding.observations.iter().any(|it| it.worked() && kind(it) == kind(seen));
        let failures = self.round.finding(finding.probe, other).map_or(0, |its| its.failures().count());
        // A peer tries less, so its count says nothing.
        let is_worse = !self.round.is_peer(other) && works_elsewhere && failures > finding.failures().count();
        (is_worse || seen.is_lossy() && self.loses_more(other, &finding.node)).then_some(other)
    }

    /// Going by their samples with other nodes, which may have lost too little to fail.
    fn loses_more(&self, node: &str, than: &str) -> bool {
        let [lost, other_s] = [(node, than), (than, node)].map(|(node, without)| {
            self.losses
                .get(node)
                .into_iter()
                .flatten()
                .filter(|(end, _)| **end != without)
                .map(|(_, lost)| lost)
                .sum::<u64>()
        });
        lost >= 4 * other_s.max(1)
    }

    /// Finds the fewest nodes that lie on every failed link.
    fn rank(&mut self, findings: &[&'a Finding], failed: &[Failed<'a>]) {
        // For each node, what fails between it and each other one.
        let mut open: BTreeMap<&str, BTreeMap<&str, Vec<&Observation>>> = BTreeMap::new();
        // A path between two workers is in the findings of both, and must count once.
        let mut counted = HashSet::new();
        for (seen, (from, to)) in failed.iter().filter_map(|(_, seen)| Some((*seen, link(seen)?))) {
            if counted.insert((from, to, &seen.target, seen.protocol, seen.size)) {
                open.entry(from).or_default().entry(to).or_default().push(seen);
                open.entry(to).or_default().entry(from).or_default().extend((from != to).then_some(seen));
            }
        }
        let worked = findings.iter().flat_map(|finding| &finding.observations).filter(|seen| seen.worked());
        let worked = worked.filter_map(|seen| Some((link(seen).filter(|(from, to)| from != to)?, kind(seen))));
        // By node, and whether as the source.
        let worked: HashSet<_> =
            worked.flat_map(|((from, to), kind)| [(from, true, kind), (to, false, kind)]).collect();
        let workers: HashSet<&str> = self.round.workers.iter().map(String::as_str).collect();

        let is_plain = |node: &str| workers.contains(node) || self.round.is_peer(node);

        // A peer that reaches no one, other peers included, has no say on the node to prove.
        let is_cut_off = |(node, links): &(&&str, &BTreeMap<&str, Vec<_>>)| {
            let fails_with_others = links.keys().any(|other| other != *node && self.round.is_peer(other));
            self.round.is_peer(node) && fails_with_others && worked.iter().all(|(its, ..)| its != *node)
        };
        let cut_off = Vec::from_iter(open.iter().filter(is_cut_off).map(|(node, _)| *node));

        for rank in 0.. {
            let weight = |(node, links): &(&&str, &BTreeMap<&str, Vec<_>>)| {
                // Where the evidence is even, the newcomer is suspected before the control plane.
                (links.contains_key(*node), links.values().map(Vec::len).sum::<usize>(), workers.contains(*node))
            };
            let candidates = open.iter().filter(|(_, links)| !links.is_empty());
            let Some((&first, links)) = candidates.max_by_key(|it| (cut_off.contains(it.0), weight(it))) else {
                return;
            };
            let mut culprits = vec![first];
            if let [(&other, failed)] = Vec::from_iter(links)[..]
                && other != first
                && !cut_off.contains(&first)
                && open.get(other).is_some_and(|its| its.len() == 1)
            {
                let does_it_elsewhere = |node: &str| {
                    let role = |seen: &Observation| seen.source_node.as_deref() == Some(node);
                    failed.iter().all(|seen| worked.contains(&(node, role(seen), kind(seen))))
                };
                culprits = match (does_it_elsewhere(first), does_it_elsewhere(other)) {
                    _ if self.loses_more(first, other) => vec![first],
                    _ if self.loses_more(other, first) => vec![other],
                    (true, false) if is_plain(other) => vec![other],
                    (false, true) => vec![first],
                    (_, false) if !is_plain(other) => vec![first],
                    _ => vec![first, other],
                };
            }
            for culprit in culprits {
                for other in open.remove(culprit).unwrap_or_default().into_keys() {
                    open.get_mut(other).and_then(|links| links.remove(culprit));
                }
                self.ranks.insert(culprit, rank);
            }
        }
    }
}

type Target<'a> = (Path, Option<Protocol>, &'a str);

/// What makes requests from different nodes the same one, if its far end is no probe pod's doing.
pub(super) fn shared<'a>(finding: &Finding, seen: &'a Observation) -> Option<Target<'a>> {
    let target = match (finding.probe, seen.path) {
        // Each node has a name, or a pod, of its own.
        (Probe::Dns, Path::DnsSearchPath | Path::DnsHeadless) | (Probe::Webhook, _) => "",
        (Probe::Dns | Probe::Egress, _) => &seen.target,
        (Probe::Named(_), Path::Check) if seen.protocol.is_some() => "",
        (Probe::Named(_), Path::PodStart) if seen.worked() || seen.failed_with(ErrorKind::Image) => "",
        _ => return None,
    };
    Some((seen.path, seen.protocol, target))
}

/// The requests that several nodes made, and that failed on them all.
fn failing_everywhere<'a>(findings: &[&'a Finding]) -> HashSet<Target<'a>> {
    let mut tries: HashMap<Target, (HashSet<&str>, bool)> = HashMap::new();
    for finding in findings {
        for (seen, target) in finding.observations.iter().filter_map(|seen| Some((seen, shared(finding, seen)?))) {
            // A server that answers its own node alone is no use to the others.
            if seen.worked() && seen.path == Path::DnsEndpoint && seen.source_node == seen.target_node {
                continue;
            }
            let (nodes, worked) = tries.entry(target).or_default();
            nodes.insert(&finding.node);
            *worked |= seen.worked();
        }
    }
    tries.into_iter().filter(|(_, (nodes, worked))| nodes.len() > 1 && !worked).map(|(target, _)| target).collect()
}

/// Something outside the nodes is taken to block a kind of traffic that fails on every link among three or more, if
/// the other protocol passes.
fn blocked_between_all(round: &Known, findings: &[&Finding]) -> HashSet<Kind> {
    let across = findings.iter().flat_map(|finding| &finding.observations).filter(|seen| seen.path == Path::CrossNode);
    let passes = |protocol| across.clone().filter(move |seen| seen.protocol == Some(protocol)).map(Observation::worked);
    let nodes = HashSet::<&str>::from_iter(across.clone().flat_map(Observation::ends));
    let is_blocked = |(one, other)| passes(one).all(|worked| !worked) && passes(other).any(|worked| worked);
    let blocked =
        [(Protocol::Udp, Protocol::Tcp), (Protocol::Tcp, Protocol::Udp)].into_iter().find(|it| is_blocked(*it));
    // Were only a worker's own links tried, it might be that worker's doing.
    let is_shared = !round.workers.iter().any(|worker| across.clone().all(|seen| seen.ends().any(|end| end == worker)));
    let protocol = blocked.filter(|_| nodes.len() > 2 && is_shared).map(|(protocol, _)| protocol);
    across.filter(|seen| protocol.is_some() && seen.protocol == protocol).map(kind).collect()
}
