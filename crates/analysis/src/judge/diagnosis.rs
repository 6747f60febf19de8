//! Gives each fault a name, its culprit, its evidence and a fix.

use std::collections::HashMap;

use nodeproof_model::{Cause, Confidence, Evidence, EvidenceLine, Observation, Probe};

use super::{
    case::{Case, Match, found},
    causes,
    culprits::kind,
    failure::{Blame, Failure, is_degraded},
    round::Known,
    suspects::Suspects,
    unknown,
};
use crate::inspection::{Mechanism, Suspect, reported, support};

const FAILURES_PER_NODE: usize = 3;

/// One cause for each culprit that an inspection has found, and else for each kind of fault, with all the nodes that have it.
pub(crate) fn name<'a>(round: &'a Known<'a>, failures: &'a [Failure<'a>], suspects: &Suspects) -> Vec<Cause> {
    let (mut blames, mut faults) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for failure in failures.iter().filter(|failure| failure.is_root()) {
        blames.extend((!faults.contains_key(&failure.blame)).then_some(failure.blame));
        faults.entry(failure.blame).or_default().push(failure);
    }
    let mut causes: Vec<(Cause, Option<Suspect>)> = Vec::new();
    for blame in blames {
        let whole = Case::open(round, blame, &faults);
        let found = suspects_of(round, blame, &faults[&blame], failures, suspects);
        let shares = shares(&whole, &found, &faults[&blame], suspects);
        let each = found.into_iter().map(Some).chain([None]).zip(shares);
        for (suspect, failed) in each.filter(|(_, failed)| !failed.is_empty()) {
            let mut cause = diagnose(&Case { failed, felt_by: whole.felt_by.clone(), ..whole }, suspect.as_ref());
            cause
                .evidence
                .extend(blame.node.filter(|_| !is_inspected(&suspect)).into_iter().flat_map(|it| unseen(suspects, it)));
            match causes.iter_mut().find(|known| is_one(known, &cause, &suspect)) {
                Some((known, its)) => {
                    known.nodes.extend(cause.nodes);
                    known.evidence.extend(cause.evidence);
                    its.iter_mut()
                        .zip(&suspect)
                        .filter(|(_, it)| it.culprit.confidence != Confidence::Reported)
                        .for_each(|(its, it)| its.join(it));
                    *its = its.take().or(suspect);
                }
                None => causes.push((cause, suspect)),
            }
        }
    }
    causes.into_iter().map(|(cause, suspect)| finish(round, suspects, cause, suspect)).collect()
}

fn is_inspected(suspect: &Option<Suspect>) -> bool {
    suspect.as_ref().is_some_and(|it| it.culprit.confidence != Confidence::Reported)
}

fn is_one((known, its): &(Cause, Option<Suspect>), cause: &Cause, suspect: &Option<Suspect>) -> bool {
    match its.as_ref().zip(suspect.as_ref()) {
        Some((one, other)) if is_inspected(its) && is_inspected(suspect) => {
            one.is_beside(other) && (&known.code, known.layer) == (&cause.code, cause.layer)
        }
        _ if is_inspected(its) || is_inspected(suspect) => false,
        // Each of the user's checks is a matter of its own.
        _ => known.summary == cause.summary && (known.layer == cause.layer || !matches!(cause.layer, Probe::Named(_))),
    }
}

/// The distinct culprits of one node's fault in one layer. A second takes as much support as a trace gives.
fn suspects_of(round: &Known, blame: Blame, roots: &[&Failure], all: &[Failure], suspects: &Suspects) -> Vec<Suspect> {
    let Some(node) = blame.node else { return Vec::new() };
    let of = |it: &Failure| suspects.for_failure(it.finding, it.seen).filter(|it| it.culprit.node == node).cloned();
    let mut found = Vec::from_iter(roots.iter().filter_map(|it| of(it)));
    // What loses packets at random may have spared those of the fault's own layer.
    if found.is_empty() && suspects.inspection.state(node).is_some() {
        found.extend(
            all.iter().filter(|it| it.blame == blame).filter_map(of).find(|it| it.support >= support::TRACED - 2),
        );
    }
    let told = round.facts(node).and_then(|facts| roots.iter().find_map(|it| reported(facts, it.finding, it.seen)));
    found.extend(told);
    found.sort_by_key(|it| std::cmp::Reverse(it.support));
    let mut distinct: Vec<Suspect> = Vec::new();
    for suspect in found {
        let is_own = distinct.first().is_none_or(|first| {
            let is_beside = first.is_beside(&suspect) && first.support == suspect.support;
            is_beside || suspect.support >= support::DECISIVE && suspect.culprit.confidence != Confidence::Reported
        });
        distinct.extend((is_own && distinct.iter().all(|known| !known.is(&suspect))).then_some(suspect));
    }
    distinct
}

/// The failures that go with each suspect: its own, and those of the same kind. With none, there is one share of all.
fn shares<'a>(
    case: &Case<'a>,
    found: &[Suspect],
    roots: &[&Failure],
    suspects: &Suspects,
) -> Vec<Vec<&'a Observation>> {
    let place = |it: &&Failure| {
        found.iter().position(|known| suspects.for_failure(it.finding, it.seen).is_some_and(|its| its.is(known)))
    };
    let followed =
        Vec::from_iter(roots.iter().filter(|_| found.len() > 1).filter_map(|it| Some((it.seen, place(it)?))));
    let mut shares = vec![Vec::new(); found.len().max(1)];
    for seen in &case.failed {
        let likeness = |(other, _): &&(&Observation, usize)| {
            (
                other == seen,
                kind(other) == kind(seen),
                other.protocol == seen.protocol,
                other.source_node == seen.source_node,
            )
        };
        shares[followed.iter().max_by_key(likeness).map_or(0, |(_, place)| *place)].push(*seen);
    }
    shares
}

/// What the inspection of a node could not see.
fn unseen(suspects: &Suspects, node: &str) -> Vec<String> {
    let inspection = suspects.inspection;
    let of_state = inspection.nodes.iter().filter(|it| it.name == node).flat_map(|it| match &it.state {
        Ok(state) => Vec::from_iter(state.unread.iter().map(|unread| format!("could not read {unread}"))),
        Err(why) => vec![format!("could not be inspected: {why}")],
    });
    let traces = inspection.flows.iter().flat_map(|flow| &flow.traces).filter(|(on, _)| on == node);
    let of_traces = traces.flat_map(|(_, trace)| &trace.unread).map(|unread| format!("could not read {unread}"));
    let is_hidden = |state: &&nodeproof_node::State| {
        state.links.iter().any(|it| it.has_xdp) || state.filters.iter().any(|it| it.kind == "bpf")
    };
    let of_bpf =
        inspection.state(node).filter(is_hidden).map(|_| "has eBPF programs, which no trace sees into".to_owned());
    of_state.chain(of_traces).chain(of_bpf).map(|line| format!("{node}: {line}")).collect()
}

fn diagnose(case: &Case, suspect: Option<&Suspect>) -> Cause {
    let stops_packets = |it: &Suspect| {
        let is_seen = it.culprit.confidence == Confidence::Traced || it.mechanism == Mechanism::PacketDropped;
        it.support >= support::ON_PATH && it.mechanism != Mechanism::ComponentStalled && is_seen
    };
    let listed = causes::ALL
        .iter()
        .filter(|cause| causes::INFERRED.iter().all(|it| it.code != cause.code) || !suspect.is_some_and(stops_packets));

    let is_throttled =
        suspect.is_some_and(|it| it.mechanism == Mechanism::TrafficLimited && it.culprit.text.contains(" rate "));
    let throttled = is_throttled.then_some(causes::THROTTLED);
    let throttled = throttled.zip(found(case.failed.iter().all(|seen| is_degraded(seen)), Vec::new()));
    let (code, summary, fix, fit) =
        match throttled.or_else(|| listed.into_iter().find_map(|cause| Some((cause, (cause.fits)(case)?)))) {
            Some((cause, fit)) => (cause.code, cause.summary.to_owned(), cause.fix, fit),
            None => {
                let (code, (meaning, fix)) = match suspect {
                    Some(it) => (it.mechanism.into(), it.mechanism.words()),
                    None => (Cause::UNKNOWN, ("The cause is unknown.", case.layer.advice())),
                };
                let fit = Match { notes: unknown::notes(case), is_control_plane_s: false };
                (code, format!("{} {meaning}", unknown::summary(case)), fix, fit)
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
    let (nodes, code, fix) = (node.into_iter().map(str::to_owned).collect(), code.into(), fix.into());
    Cause { code, layer: case.layer, nodes, summary, evidence, fix, rerun: String::new(), culprit: None }
}

fn finish(round: &Known, suspects: &Suspects, mut cause: Cause, suspect: Option<Suspect>) -> Cause {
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
    // What a component has said of the fault is no culprit of a node that the cause does not name.
    let suspect = suspect.filter(|it| cause.nodes.contains(&it.culprit.node));
    cause.culprit = suspect.map(|Suspect { mut culprit, quote, .. }| {
        let files = match culprit.confidence {
            Confidence::Reported => {
                round.finding(cause.layer, &culprit.node).map(|it| it.evidence.clone()).unwrap_or_default()
            }
            _ => suspects.inspection.evidence_of(&culprit.node),
        };
        let line = |Evidence { title, text }| {
            Some(EvidenceLine { line: 1 + text.lines().position(|it| it.contains(&quote))?, title })
        };
        culprit.evidence = files.into_iter().find_map(line);
        culprit
    });
    cause
}
