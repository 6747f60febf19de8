//! Which faults cannot be told, because a probe that would show where they lie has ended as an error.

use std::collections::{HashMap, HashSet};

use nodeproof_model::{Finding, Outcome};

use super::{
    culprits::shared,
    explains::{could_explain, touched},
    failure::{Blame, Failure},
    round::Known,
    suspects::Suspects,
};
use crate::inspection::support;

/// For each such fault, the error. One failure that no error bears on is enough to tell a fault, and so is its culprit.
pub(super) fn doubts<'a>(
    round: &'a Known,
    failures: &[Failure<'a>],
    suspects: &Suspects,
) -> HashMap<Blame<'a>, String> {
    let mut errors: HashMap<&str, Vec<(&Finding, &str)>> = HashMap::new();
    for finding in round.findings {
        if let Outcome::Error { message } = &finding.outcome {
            errors.entry(&finding.node).or_default().push((finding, message));
        }
    }
    let (mut doubts, mut certain) = (HashMap::new(), HashSet::new());
    for failure in failures.iter().filter(|it| it.is_root() && !errors.is_empty()) {
        if certain.contains(&failure.blame) {
            continue;
        }
        let Failure { finding, seen, blame, .. } = *failure;
        let is_located = suspects
            .for_failure(finding, seen)
            .is_some_and(|it| it.support >= support::LOCATES && blame.node == Some(&it.culprit.node));
        let on_path = touched(round, finding, seen).chain([finding.node.as_str()]).filter_map(|node| errors.get(node));
        let error = on_path.flatten().find(|(error, _)| bears_on(round, error, failure)).or_else(|| {
            let alike = errors.values().flatten().filter(|(error, _)| error.probe == finding.probe);
            alike.min_by_key(|(error, _)| &error.node).filter(|_| may_fail_everywhere(round, failure))
        });
        match error.filter(|_| !is_located) {
            Some((Finding { probe, node, .. }, why)) => {
                doubts.entry(blame).or_insert_with(|| format!("{probe} could not be probed on {node}: {why}"));
            }
            None => {
                doubts.remove(&blame);
                certain.insert(blame);
            }
        }
    }
    doubts
}

/// Whether the fault may lie where that error is: at the other end, or in a layer beneath.
fn bears_on(round: &Known, error: &Finding, Failure { finding, seen, blame, is_tied }: &Failure) -> bool {
    if error.probe == finding.probe {
        return *is_tied || blame.node.is_some_and(|node| node != error.node);
    }
    let there = Blame { layer: error.probe, node: Some(&error.node) };
    error.probe.layer() < finding.probe.layer() && could_explain(round, there, finding, seen)
}

/// Whether one node is blamed for a request that every node makes, and that has worked on none.
fn may_fail_everywhere(round: &Known, Failure { finding, seen, blame, .. }: &Failure) -> bool {
    let Some(request) = shared(finding, seen).filter(|_| blame.node.is_some()) else { return false };
    let mut all = round.findings.iter().filter(|it| it.probe == finding.probe);
    !all.any(|it| it.observations.iter().any(|seen| seen.worked() && shared(it, seen) == Some(request)))
}
