//! What the analyzers have found for each flow, and what that says of the failures like it.

use nodeproof_model::{Finding, Observation, Path};

use super::round::Known;
use crate::inspection::{Flow, Inspection, Suspect, best, support};

pub(super) struct Suspects<'a> {
    pub inspection: &'a Inspection,
    found: Vec<(&'a Flow, Suspect)>,
}

impl<'a> Suspects<'a> {
    pub fn of(round: &Known, inspection: &'a Inspection) -> Suspects<'a> {
        let found = inspection.flows.iter().filter_map(|flow| Some((flow, best(inspection, round.nodes, flow)?)));
        Suspects { inspection, found: found.collect() }
    }

    /// Of a failure that was followed itself.
    pub fn for_failure(&self, finding: &Finding, seen: &Observation) -> Option<&Suspect> {
        self.found
            .iter()
            .find(|(flow, _)| flow.probe == finding.probe && flow.seen == *seen)
            .map(|(_, suspect)| suspect)
    }

    /// Of the followed failure that stands for this one.
    pub fn for_its_kind(&self, finding: &Finding, seen: &Observation) -> Option<&Suspect> {
        let is_alike = |flow: &Flow| {
            let shares_a_node = seen.ends().any(|end| flow.suspected.iter().any(|node| node == end));
            (flow.probe, flow.seen.path, flow.seen.protocol) == (finding.probe, seen.path, seen.protocol)
                && shares_a_node
        };
        let alike = || self.found.iter().find(|(flow, _)| is_alike(flow)).map(|(_, suspect)| suspect);
        self.for_failure(finding, seen).or_else(alike)
    }

    /// Whether a probe's failures at either end of this one led to no culprit but those that are known.
    ///
    /// On a node that was inspected, a probe has no flow only if a lower layer had explained its failures already.
    pub fn found_nothing_new(
        &self,
        finding: &Finding,
        seen: &Observation,
        is_known: impl Fn(&Suspect) -> bool,
    ) -> bool {
        let is_there = |flow: &Flow| {
            flow.probe == finding.probe
                && flow.suspected.iter().any(|node| *node == finding.node || seen.ends().any(|end| end == node))
        };
        let mut found = self.found.iter().filter(|(flow, it)| is_there(flow) && it.support >= support::LOCATES);
        let was_looked_at = |flow: &Flow| is_there(flow) || flow.suspected.contains(&finding.node);
        self.inspection.flows.iter().any(was_looked_at) && found.all(|(_, suspect)| is_known(suspect))
    }

    /// The nodes that a failure lies on, given those that the observations alone would blame. `None` is the cluster.
    pub fn place<'s>(
        &'s self,
        finding: &Finding,
        seen: &Observation,
        blamed: Vec<Option<&'s str>>,
    ) -> Vec<Option<&'s str>> {
        // What fails for every node is moved to one only if no other has the same.
        let least = if blamed == [None] { support::TRACED } else { support::LOCATES };
        let in_layer = self.found.iter().filter(|(flow, it)| flow.probe == finding.probe && it.support >= least);
        let own = in_layer.clone().filter(|(flow, _)| flow.seen == *seen);
        let is_kept = |(_, it): &&(&Flow, Suspect)| blamed.contains(&Some(&it.culprit.node));
        let is_like = |(flow, it): &&(&Flow, Suspect)| {
            let was_blamed_alike = flow.suspected.iter().any(|node| blamed.contains(&Some(node)));
            let is_an_end = seen.ends().any(|end| end == it.culprit.node);
            blamed == [None] && (is_an_end || seen.path != Path::CrossNode) || was_blamed_alike && is_an_end
        };
        let first = own.chain(in_layer.clone().filter(is_kept)).chain(in_layer.filter(is_like)).next();
        first.map(|(_, suspect)| vec![Some(suspect.culprit.node.as_str())]).unwrap_or(blamed.clone())
    }
}
