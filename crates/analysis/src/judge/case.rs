//! One fault as a cause's file sees it, and what that file declares.

use std::collections::HashMap;

pub(super) use nodeproof_model::{ErrorKind, Finding, NodeFacts, Observation, Path, Probe};

use super::{
    failure::{Blame, Failure},
    round::Known,
};

/// One fault, and all that is known about the place where it lies.
pub(super) struct Case<'a> {
    pub round: &'a Known<'a>,
    pub layer: Probe,
    /// `None` for a fault of the whole cluster.
    pub node: Option<&'a str>,
    /// The observations in which the fault itself shows.
    pub failed: Vec<&'a Observation>,
    /// The nodes in whose findings those are.
    pub felt_by: Vec<&'a str>,
    /// Whether all of it might as well lie at the other end of its path.
    pub is_tied: bool,
}

/// What a cause's file declares. Its first comment is its line in the manual.
pub(super) struct Declaration {
    pub code: &'static str,
    pub summary: &'static str,
    /// Commands are between backticks.
    pub fix: &'static str,
    /// Gives nothing unless all that it asks for was seen.
    pub fits: fn(&Case) -> Option<Match>,
}

pub(super) struct Match {
    /// The evidence beyond the failures themselves.
    pub notes: Vec<String>,
    /// Whether a fault of the whole cluster is the control plane's doing.
    pub is_control_plane_s: bool,
}

pub(super) fn found(fits: bool, notes: Vec<String>) -> Option<Match> {
    fits.then_some(Match { notes, is_control_plane_s: false })
}

impl<'a> Case<'a> {
    pub fn open(round: &'a Known<'a>, blame: Blame<'a>, faults: &HashMap<Blame, Vec<&'a Failure<'a>>>) -> Case<'a> {
        let roots = faults.get(&blame).into_iter().flatten();
        // A path whose other end is at fault too may have failed for that end's reason.
        let is_shared = |seen: &Observation| {
            let mut others = seen.ends().map(|end| Blame { node: Some(end), ..blame });
            others.any(|other| other != blame && faults.contains_key(&other))
        };
        let (shared, own): (Vec<_>, Vec<_>) =
            roots.clone().map(|failure| failure.seen).partition(|seen| is_shared(seen));
        let is_tied = roots.clone().all(|failure| failure.is_tied);
        let felt_by = roots.map(|failure| failure.finding.node.as_str()).collect();
        Case {
            round,
            layer: blame.layer,
            node: blame.node,
            failed: if own.is_empty() { shared } else { own },
            felt_by,
            is_tied,
        }
    }

    pub fn facts(&self) -> Option<&'a NodeFacts> {
        self.round.facts(self.node?)
    }

    pub fn finding(&self, probe: Probe) -> Option<&'a Finding> {
        self.round.finding(probe, self.node?)
    }

    /// What a probe saw on this path, on the node at fault.
    pub fn seen(&self, probe: Probe, path: Path) -> impl Iterator<Item = &'a Observation> + use<'a> {
        self.finding(probe).into_iter().flat_map(|finding| &finding.observations).filter(move |seen| seen.path == path)
    }

    /// Whether this path works from the node itself, if that was tried.
    pub fn node_reaches(&self, path: Path) -> Option<bool> {
        self.facts()?.works(path)
    }

    /// What the node at fault saw of these paths itself.
    pub fn seen_by_node(&self, paths: &[Path]) -> Vec<String> {
        let all = self.facts().into_iter().flat_map(|facts| &facts.observations);
        all.filter(|seen| paths.contains(&seen.path)).map(ToString::to_string).collect()
    }

    /// A match if this path failed with this error. All its failures are the evidence.
    pub fn failed_with(&self, path: Path, kind: ErrorKind) -> Option<Match> {
        let on_path = || self.failed.iter().filter(|seen| seen.path == path);
        found(on_path().any(|seen| seen.failed_with(kind)), on_path().map(ToString::to_string).collect())
    }

    /// A match if the fault is in this layer, and all its failures are like this.
    pub fn all_in(&self, layer: Probe, like: impl Fn(&Observation) -> bool) -> Option<Match> {
        found(self.layer == layer && self.failed.iter().all(|seen| like(seen)), Vec::new())
    }

    /// A match if the join failed, and the node reaches the API server but fails on this path.
    pub fn join_failed_on(&self, path: Path) -> Option<Match> {
        let fits =
            self.failed.iter().any(|seen| seen.path == Path::Join) && self.node_reaches(Path::NodeToApiServer)?;
        found(fits && !self.node_reaches(path)?, self.seen_by_node(&[Path::NodeToApiServer, path]))
    }

    /// Whether a probe pod was refused with this error, in words that hold one of these lower-case phrases.
    pub fn pod_refused(&self, kind: ErrorKind, phrases: &[&str]) -> bool {
        let mut errors = self.failed.iter().filter_map(|seen| seen.error.as_ref()).filter(|error| error.kind == kind);
        self.layer == Probe::Scheduler
            && errors.any(|error| phrases.iter().any(|it| error.message.to_lowercase().contains(it)))
    }

    /// Whether the fault is packets lost in the pod network, and nothing else.
    pub fn loses_pod_traffic(&self) -> bool {
        self.layer == Probe::PodNetwork && self.failed.iter().all(|seen| seen.was_lost())
    }

    /// Whether all the pod traffic on this path fails. A fault that spares a protocol or a direction is no known one.
    pub fn cuts(&self, path: Path) -> bool {
        let fails = self.loses_pod_traffic() && self.failed.iter().any(|seen| seen.path == path);
        fails && !self.seen(Probe::PodNetwork, path).any(Observation::worked)
    }

    /// What the `dns` probe saw from any node.
    pub fn lookups(&self, node: &str, path: Path) -> impl Iterator<Item = &'a Observation> + use<'a> {
        let all = self.round.finding(Probe::Dns, node).into_iter().flat_map(|finding| &finding.observations);
        all.filter(move |seen| seen.path == path)
    }
}
