//! Describes a fault that no known cause fits, by what its failures have in common and its successes lack.

use std::collections::BTreeSet;

use nodeproof_model::{Observation, Probe};

use super::{case::Case, failure::is_large};

/// Says one thing about an observation, such as its protocol, where that applies.
type Trait = fn(&Observation, Option<&str>) -> Option<String>;

const TRAITS: [Trait; 6] = [
    |seen, _| Some(format!("on the {} path", seen.path)),
    |seen, _| seen.protocol.map(|protocol| format!("over {protocol}")),
    |seen, _| seen.size.map(|_| format!("with {} payloads", if is_large(seen) { "full-size" } else { "small" })),
    |seen, node| peer(seen, node?).map(|(direction, _)| format!("{direction} the node")),
    |seen, node| peer(seen, node?).map(|(_, peer)| format!("with {peer}")),
    |seen, _| seen.address.filter(|_| seen.size.is_none()).map(|address| format!("at {address}")),
];

/// The direction and the other end of a request between `node` and another node.
fn peer<'a>(seen: &'a Observation, node: &str) -> Option<(&'static str, &'a str)> {
    match (seen.source_node.as_deref()?, seen.target_node.as_deref()?) {
        (source, target) if source == target => None,
        (source, target) if source == node => Some(("from", target)),
        (source, target) => (target == node).then_some(("towards", source)),
    }
}

pub(super) fn summary(case: &Case) -> String {
    let findings = case
        .felt_by
        .iter()
        .collect::<BTreeSet<_>>()
        .into_iter()
        .filter_map(|node| case.round.finding(case.layer, node));
    let all = findings.flat_map(|finding| &finding.observations);
    let mut worked: Vec<&Observation> =
        all.filter(|seen| seen.worked() && case.node.is_none_or(|node| seen.ends().any(|end| end == node))).collect();

    // A trait is named if all failures share it and it sets them apart from successes not yet set apart.
    let mut limits = Vec::new();
    for describe in TRAITS {
        let values: BTreeSet<Option<String>> = case.failed.iter().map(|seen| describe(seen, case.node)).collect();
        if let [Some(value)] = Vec::from_iter(values).as_slice() {
            let before = worked.len();
            worked.retain(|seen| describe(seen, case.node).is_none_or(|other| other == *value));
            limits.extend((worked.len() < before).then(|| value.clone()));
        }
    }
    let scope = if case.node.is_some() { "" } else { " across the cluster" };
    let limits = if limits.is_empty() { String::new() } else { format!(", but only {}", limits.join(", ")) };
    format!("The {} probe fails{scope}{limits}.", case.layer)
}

/// What fails from the node itself too, which puts the fault beneath its pods.
pub(super) fn notes(case: &Case) -> Vec<String> {
    let facts = case.facts().filter(|_| case.layer != Probe::Storage);
    facts
        .into_iter()
        .flat_map(|facts| &facts.observations)
        .filter(|seen| !seen.worked())
        .map(ToString::to_string)
        .collect()
}
