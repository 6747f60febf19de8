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

impl<'a> Round<'a> {
    fn facts(&self, node: &str) -> Option<&'a NodeFacts> {
        self.nodes.iter().find(|facts| facts.name == node)
    }

    fn finding(&self, probe: Probe, node: &str) -> Option<&'a Finding> {
        self.findings.iter().find(|finding| finding.probe == probe && finding.node == node)
    }
}

pub fn judge(round: Round) -> Judgement {
    let failures = blame::assign(round);
    let causes = causes::name(round, &failures);
    let rulings: Vec<Ruling> = round.findings.iter().map(|finding| status::rule(finding, &failures)).collect();
    let verdict_of =
        |name: &String| WorkerVerdict { name: name.clone(), verdict: worker(round, name, &rulings, &causes) };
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
fn worker(round: Round, name: &str, rulings: &[Ruling], causes: &[Cause]) -> Verdict {
    let has = |status| rulings.iter().any(|ruling| ruling.node == name && ruling.status == status);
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
