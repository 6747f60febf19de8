//! What the pods of each node found on the way to those of each other.

use std::collections::BTreeMap;

use nodeproof_model::{Path, Probe, Run};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link<'a> {
    pub tried: usize,
    pub failed: usize,
    /// Of the slowest request that worked: its median, if it was sampled.
    pub latency_ms: Option<f64>,
    /// Of its samples.
    pub sent: u64,
    pub lost: u64,
    /// The node whose result holds the observations.
    pub held_by: &'a str,
}

/// By source and target, from each node's latest result.
pub fn of(run: &Run) -> BTreeMap<(&str, &str), Link<'_>> {
    let (mut links, mut counted) = (BTreeMap::<_, Link>::new(), std::collections::BTreeSet::new());
    for result in run.rows().into_iter().filter_map(|node| run.result(node, Probe::PodNetwork)) {
        for seen in result.observations.iter().filter(|seen| matches!(seen.path, Path::SameNode | Path::CrossNode)) {
            let Some(ends) = seen.source_node.as_deref().zip(seen.target_node.as_deref()) else { continue };
            // The results of both ends may hold one request.
            if counted.insert((ends, &seen.target, seen.protocol, seen.size, seen.worked())) {
                let link = links.entry(ends).or_insert(Link { held_by: &result.node, ..Link::default() });
                (link.tried, link.failed) = (link.tried + 1, link.failed + usize::from(!seen.worked()));
                link.sent += u64::from(seen.sent.unwrap_or(0));
                link.lost += u64::from(seen.lost.unwrap_or(0));
                let latency = seen.p50_ms.or(seen.latency_ms).filter(|_| seen.worked());
                link.latency_ms = link.latency_ms.into_iter().chain(latency).reduce(f64::max);
            }
        }
    }
    links
}
