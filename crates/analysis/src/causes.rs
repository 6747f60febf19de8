//! Gives each fault a name, its evidence and a fix.

mod advice;
mod rules;
mod unknown;

use std::collections::HashMap;

use nodeproof_model::{Cause, CauseCode, Finding, NodeFacts, Observation, Path, Probe};

use crate::{
    Known,
    blame::{Blame, Failure},
};

const FAILURES_PER_NODE: usize = 3;

/// One fault, and all that is known about the place where it lies.
struct Case<'a> {
    round: &'a Known<'a>,
    layer: Probe,
    /// `None` for a fault of the whole cluster.
    node: Option<&'a str>,
    /// The observations in which the fault itself shows.
    failed: Vec<&'a Observation>,
    /// The nodes in whose findings those are.
    felt_by: Vec<&'a str>,
}

/// A cause, and the evidence for it beyond the failures themselves.
type Diagnosis = (CauseCode, Vec<String>);

impl<'a> Case<'a> {
    fn open(round: &'a Known<'a>, blame: Blame<'a>, faults: &HashMap<Blame, Vec<&'a Failure<'a>>>) -> Case<'a> {
        let roots = faults.get(&blame).into_iter().flatten();
        // A path whose other end is at fault too may have failed for that end's reason.
        let is_shared = |seen: &Observation| {
            let mut others = seen.ends().map(|end| Blame { node: Some(end), ..blame });
            others.any(|other| other != blame && faults.contains_key(&other))
        };
        let (shared, own): (Vec<_>, Vec<_>) =
            roots.clone().map(|failure| failure.seen).partition(|seen| is_shared(seen));
        let felt_by = roots.map(|failure| failure.finding.node.as_str()).collect();
        Case { round, layer: blame.layer, node: blame.node, failed: if own.is_empty() { shared } else { own }, felt_by }
    }

    fn facts(&self) -> Option<&'a NodeFacts> {
        self.round.facts(self.node?)
    }

    fn finding(&self, probe: Probe) -> Option<&'a Finding> {
        self.round.finding(probe, self.node?)
    }

    /// What a probe saw on this path, on the node at fault.
    fn seen(&self, probe: Probe, path: Path) -> impl Iterator<Item = &'a Observation> + use<'a> {
        self.finding(probe).into_iter().flat_map(|finding| &finding.observations).filter(move |seen| seen.path == path)
    }

    /// Whether this path works from the node itself, if that was tried.
    fn node_reaches(&self, path: Path) -> Option<bool> {
        self.facts()?.works(path)
    }
}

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
        match causes.iter_mut().find(|known| known.summary == cause.summary) {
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
            Probe::Restart => format!("nodeproof restart --cluster {}{nodes} --rotate-ip", round.cluster),
            layer => format!("nodeproof check --cluster {}{nodes} --only {layer}", round.cluster),
        };
    }
    causes
}

fn diagnose(case: &Case) -> Cause {
    let (code, (summary, fix), notes) = match rules::ALL.iter().find_map(|rule| rule(case)) {
        Some((code, notes)) => (code, advice::of(code, case.layer), notes),
        None => (
            CauseCode::Unknown,
            (unknown::summary(case), advice::of(CauseCode::Unknown, case.layer).1),
            unknown::notes(case),
        ),
    };
    let mut evidence: Vec<String> = Vec::new();
    for line in case.failed.iter().map(ToString::to_string) {
        if evidence.len() < FAILURES_PER_NODE && !evidence.contains(&line) {
            evidence.push(line);
        }
    }
    evidence.extend(notes);
    if let Some(node) = case.node {
        evidence.iter_mut().for_each(|line| line.insert_str(0, &format!("{node}: ")));
    }
    // The address that the control plane advertises is its own doing.
    let advertiser =
        case.round.nodes.iter().find(|facts| facts.control_plane && code == CauseCode::ApiEndpointUnroutable);
    let node = case.node.or(advertiser.map(|facts| facts.name.as_str()));
    let nodes = node.into_iter().map(str::to_owned).collect();
    Cause { code: code.to_string(), layer: case.layer, nodes, summary, evidence, fix, rerun: String::new() }
}
