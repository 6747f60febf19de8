//! Gives each fault a name, its evidence and a fix.

use std::collections::HashMap;

use nodeproof_model::{Cause, Probe};

use super::{
    case::{Case, Match},
    causes,
    failure::Failure,
    round::Known,
    unknown,
};

const FAILURES_PER_NODE: usize = 3;

/// One cause for each kind of fault, with all the nodes that have it.
pub(crate) fn name<'a>(round: &'a Known<'a>, failures: &'a [Failure<'a>]) -> Vec<Cause> {
    let (mut blames, mut faults) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for failure in failures.iter().filter(|failure| failure.is_root()) {
        blames.extend((!faults.contains_key(&failure.blame)).then_some(failure.blame));
        faults.entry(failure.blame).or_default().push(failure);
    }
    let mut causes: Vec<Cause> = Vec::new();
    for blame in blames {
        let cause = diagnose(&Case::open(round, blame, &faults));
        // Each of the user's checks is a matter of its own.
        let is_alike = |known: &&mut Cause| known.layer == cause.layer || !matches!(cause.layer, Probe::Named(_));
        match causes.iter_mut().filter(is_alike).find(|known| known.summary == cause.summary) {
            Some(known) => {
                known.nodes.extend(cause.nodes);
                known.evidence.extend(cause.evidence);
            }
            None => causes.push(cause),
        }
    }
    for cause in &mut causes {
        cause.nodes.sort();
        cause.nodes.dedup();
        let mut lines = std::collections::BTreeSet::new();
        cause.evidence.retain(|line| lines.insert(line.clone()));
        let workers = cause.nodes.iter().filter(|node| round.workers.contains(node));
        let nodes: String = workers.map(|node| format!(" --node {node}")).collect();
        cause.rerun = match cause.layer {
            Probe::Restart => format!("nodeproof restart{}{nodes} --rotate-ip", round.flags),
            layer => format!("nodeproof check{}{nodes} --only {layer}", round.flags),
        };
    }
    causes
}

fn diagnose(case: &Case) -> Cause {
    let (code, summary, fix, fit) = match causes::ALL.iter().find_map(|cause| Some((cause, (cause.fits)(case)?))) {
        Some((cause, fit)) => (cause.code, cause.summary.to_owned(), cause.fix, fit),
        None => {
            let fit = Match { notes: unknown::notes(case), is_control_plane_s: false };
            (Cause::UNKNOWN, unknown::summary(case), case.layer.advice(), fit)
        }
    };
    let mut evidence: Vec<String> = Vec::new();
    for line in case.failed.iter().map(ToString::to_string) {
        if evidence.len() < FAILURES_PER_NODE && !evidence.contains(&line) {
            evidence.push(line);
        }
    }
    evidence.extend(fit.notes);
    if let Some(node) = case.node {
        evidence.iter_mut().for_each(|line| line.insert_str(0, &format!("{node}: ")));
    }
    let control_plane = case.round.nodes.iter().find(|facts| facts.control_plane && fit.is_control_plane_s);
    let node = case.node.or(control_plane.map(|facts| facts.name.as_str()));
    let nodes = node.into_iter().map(str::to_owned).collect();
    Cause { code: code.into(), layer: case.layer, nodes, summary, evidence, fix: fix.into(), rerun: String::new() }
}
