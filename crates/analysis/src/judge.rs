//! Judges findings: the status of each, a verdict for each worker, and the causes of what failed.
//!
//! [`judge`] never sees the plan, so it cannot know which fault, if any, was caused on purpose.

mod blame;
mod case;
mod causes;
mod culprits;
mod diagnosis;
mod doubt;
mod explains;
mod failure;
mod following;
mod round;
mod status;
mod suspects;
#[cfg(test)]
mod tests;
mod unknown;

use std::collections::HashMap;

pub use causes::{codes, listed_codes};
pub use following::Following;
use nodeproof_model::{Cause, Finding, Judgement, Ruling, Status, Verdict, WorkerVerdict};
use round::Known;
pub use round::Round;
use suspects::Suspects;

use crate::inspection::Inspection;

/// What an inspection should look at.
pub fn follow(round: Round) -> Following {
    let (known, nothing) = (&Known::of(round), Inspection::default());
    following::choose(known, &blame::assign(known, &Suspects::of(known, &nothing)))
}

/// By the observations alone.
pub fn judge(round: Round) -> Judgement {
    judge_inspected(round, &Inspection::default())
}

pub fn judge_inspected(round: Round, inspection: &Inspection) -> Judgement {
    let known = &Known::of(round);
    let suspects = Suspects::of(known, inspection);
    let failures = blame::assign(known, &suspects);
    let doubts = doubt::doubts(known, &failures, &suspects);
    let told = Vec::from_iter(failures.iter().filter(|it| !doubts.contains_key(&it.blame)).copied());
    let mut causes = diagnosis::name(known, &told, &suspects);
    let mut of_finding: HashMap<*const Finding, Vec<&failure::Failure>> = HashMap::new();
    failures.iter().for_each(|failure| of_finding.entry(failure.finding).or_default().push(failure));
    let rule = |finding: &Finding| {
        status::rule(known, finding, &of_finding.remove(&(finding as _)).unwrap_or_default(), &doubts)
    };
    let rulings: Vec<Ruling> = round.findings.iter().filter(|it| !known.is_peer(&it.node)).map(rule).collect();
    let verdict_of =
        |name: &String| WorkerVerdict { name: name.clone(), verdict: worker(known, name, &rulings, &causes) };
    let workers: Vec<WorkerVerdict> = round.workers.iter().map(verdict_of).collect();

    let any_worker = |verdict| workers.iter().any(|worker| worker.verdict == verdict);
    // Where there are peers, the question was about some nodes, and not about the cluster.
    let is_elsewhere = |cause: &mut Cause| {
        let is_of_peers = !cause.nodes.is_empty() && cause.nodes.iter().all(|node| known.is_peer(node));
        (is_of_peers || causes::spares_nodes(&cause.code)) && !round.peers.is_empty() && !any_worker(Verdict::Blocked)
    };
    let elsewhere = causes.extract_if(.., is_elsewhere).collect();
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
    Judgement { verdict, workers, rulings, causes, elsewhere }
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
