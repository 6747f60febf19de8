//! Judges findings: the status of each, a verdict for each worker, and the causes of what failed.
//!
//! Takes plain values and does no IO. [`judge`] never sees the plan, so it cannot know which fault, if
//! any, was caused on purpose. The public modules read finished runs, for the terminal, the server and the page alike.

mod blame;
mod causes;
pub mod compare;
pub mod failures;
pub mod history;
pub mod log;
pub mod mesh;
pub mod signature;
mod status;
#[cfg(test)]
mod tests;
pub mod timeline;

use std::{collections::HashMap, ops::Deref};

use nodeproof_model::{Cause, Finding, Judgement, NodeFacts, Probe, Ruling, Status, Verdict, WorkerVerdict};

/// All that is known after one round of probes.
#[derive(Clone, Copy, Debug)]
pub struct Round<'a> {
    /// The cluster's name, for the commands in causes.
    pub cluster: &'a str,
    /// The workers that were to be proved.
    pub workers: &'a [String],
    /// The probes that were to run on each of them.
    pub probes: &'a [Probe],
    pub nodes: &'a [NodeFacts],
    pub findings: &'a [Finding],
}

/// A round in which a finding or a node is found at once, however many there are.
struct Known<'a> {
    round: Round<'a>,
    by_node: HashMap<&'a str, Vec<&'a Finding>>,
    facts: HashMap<&'a str, &'a NodeFacts>,
}

impl<'a> Known<'a> {
    fn of(round: Round<'a>) -> Known<'a> {
        let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
        round.findings.iter().for_each(|finding| by_node.entry(finding.node.as_str()).or_default().push(finding));
        Known { round, by_node, facts: round.nodes.iter().map(|facts| (facts.name.as_str(), facts)).collect() }
    }

    fn facts(&self, node: &str) -> Option<&'a NodeFacts> {
        self.facts.get(node).copied()
    }

    fn finding(&self, probe: Probe, node: &str) -> Option<&'a Finding> {
        self.by_node.get(node)?.iter().copied().find(|finding| finding.probe == probe)
    }
}

impl<'a> Deref for Known<'a> {
    type Target = Round<'a>;

    fn deref(&self) -> &Round<'a> {
        &self.round
    }
}

pub fn judge(round: Round) -> Judgement {
    let known = &Known::of(round);
    let failures = blame::assign(known);
    let causes = causes::name(known, &failures);
    let mut of_finding: HashMap<*const Finding, Vec<&blame::Failure>> = HashMap::new();
    failures.iter().for_each(|failure| of_finding.entry(failure.finding).or_default().push(failure));
    let rule = |finding: &Finding| status::rule(finding, &of_finding.remove(&(finding as _)).unwrap_or_default());
    let rulings: Vec<Ruling> = round.findings.iter().map(rule).collect();
    let verdict_of =
        |name: &String| WorkerVerdict { name: name.clone(), verdict: worker(known, name, &rulings, &causes) };
    let workers: Vec<WorkerVerdict> = round.workers.iter().map(verdict_of).collect();

    let any_worker = |verdict| workers.iter().any(|worker| worker.verdict == verdict);
    let verdict = if !causes.is_empty() {
        Verdict::Fail
    } else if workers.is_empty() || any_worker(Verdict::Error) || rulings.iter().any(|one| one.status == Status::Error)
    {
        Verdict::Error
    } else if any_worker(Verdict::Blocked) {
        Verdict::Blocked
    } else {
        Verdict::Pass
    };
    Judgement { verdict, workers, rulings, causes }
}

/// A worker fails only if a fault lies on it. One that a fault elsewhere leaves unproved is blocked.
fn worker(round: &Known, name: &str, rulings: &[Ruling], causes: &[Cause]) -> Verdict {
    let has = |status| rulings.iter().any(|ruling| ruling.status == status && ruling.node == name);
    if causes.iter().any(|cause| cause.nodes.iter().any(|node| node == name)) {
        Verdict::Fail
    } else if has(Status::Error) || round.probes.iter().any(|&probe| round.finding(probe, name).is_none()) {
        Verdict::Error
    } else if has(Status::Fail) || has(Status::Blocked) {
        Verdict::Blocked
    } else if has(Status::Pass) {
        Verdict::Pass
    } else {
        Verdict::Error
    }
}
