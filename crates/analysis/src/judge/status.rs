//! The status of one finding.

use std::collections::HashMap;

use nodeproof_model::{Finding, Observation, Outcome, Probe, Ruling, Status};

use super::{
    culprits::kind,
    failure::{Blame, Failure, is_a_replica_s},
    round::Known,
};

/// `failures` are the finding's own. `doubts` has the faults that cannot be told, each with the reason.
pub(crate) fn rule(round: &Known, finding: &Finding, failures: &[&Failure], doubts: &HashMap<Blame, String>) -> Ruling {
    let (status, reason, blocked_by) = match &finding.outcome {
        Outcome::Observed if !finding.observations.is_empty() => {
            let told = Vec::from_iter(failures.iter().copied().filter(|it| !doubts.contains_key(&it.blame)));
            let ruled = observed(round, finding, &told);
            match failures.iter().find_map(|it| Some((it.seen, doubts.get(&it.blame)?))) {
                Some((seen, why)) if ruled.0 != Status::Fail => {
                    (Status::Error, Some(format!("{seen}; the cause cannot be told, because {why}")), None)
                }
                _ => ruled,
            }
        }
        Outcome::Skipped { reason } => (Status::Skipped, Some(reason.clone()), None),
        Outcome::Blocked { by } => (Status::Blocked, Some(format!("not tried, because {by} failed")), Some(*by)),
        Outcome::Error { message } => (Status::Error, Some(message.clone()), None),
        _ => (Status::Error, Some("the probe observed nothing".to_owned()), None),
    };
    Ruling { probe: finding.probe, node: finding.node.clone(), status, reason, blocked_by }
}

fn observed(round: &Known, finding: &Finding, failures: &[&Failure]) -> (Status, Option<String>, Option<Probe>) {
    let own = failures.iter().copied();
    let is_spared =
        |it: &Failure| it.blame == Blame { layer: Probe::Dns, node: None } && is_a_replica_s(round, it.seen);
    let (here, elsewhere): (Vec<&Failure>, Vec<&Failure>) =
        own.partition(|failure| !is_spared(failure) && failure.blame.node.is_none_or(|node| node == finding.node));
    if let Some(root) = here.iter().find(|failure| failure.is_root()) {
        return (Status::Fail, Some(root.seen.to_string()), None);
    }
    // Another node's fault does not count against this one, but it proves nothing for it either.
    let proved_otherwise =
        |failed: &Observation| finding.observations.iter().any(|seen| seen.worked() && kind(seen) == kind(failed));
    let fault = |failure: &Failure| match failure.blame.node {
        Some(node) => format!("{} failed on {node}", failure.blame.layer),
        None => format!("{} failed across the cluster", failure.blame.layer),
    };
    match here
        .first()
        .or_else(|| elsewhere.iter().find(|failure| !is_spared(failure) && !proved_otherwise(failure.seen)))
    {
        Some(failure) => (Status::Blocked, Some(fault(failure)), Some(failure.blame.layer)),
        None => {
            let note =
                elsewhere.first().map(|failure| format!("some paths are not counted, because {}", fault(failure)));
            let mut reasons: Vec<&str> = finding.observations.iter().filter_map(|it| it.waived.as_deref()).collect();
            reasons.dedup();
            let waived = (!reasons.is_empty()).then(|| format!("waived: {}", reasons.join("; ")));
            // With all of it waived, nothing has been proved.
            let status =
                if finding.observations.iter().any(Observation::worked) { Status::Pass } else { Status::Skipped };
            (status, waived.into_iter().chain(note).reduce(|waived, note| format!("{waived}; {note}")), None)
        }
    }
}
