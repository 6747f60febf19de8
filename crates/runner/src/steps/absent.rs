//! Workers that cannot be probed.

use nodeproof_model::{Finding, Observation, Outcome, Path, Probe, ProbeError};

/// A worker that is known not to be in the cluster, so that waiting for it would be pointless.
pub(crate) struct Absent {
    pub node: String,
    /// The probe whose failure blocks all the others.
    pub by: Probe,
    /// That failure, unless it is among the known findings.
    pub failure: Option<Observation>,
    /// The state of its token, if it failed to join.
    pub token: Option<Observation>,
}

impl Absent {
    pub fn blocked_by(by: Probe, node: &str) -> Absent {
        Absent { node: node.to_owned(), by, failure: None, token: None }
    }

    pub fn not_joined(node: &str, error: ProbeError) -> Absent {
        let failure = Some(Observation::new(Path::Join, node, Err(error)));
        Absent { failure, ..Absent::blocked_by(Probe::NodeReady, node) }
    }

    pub fn findings(&self, probes: &[Probe]) -> Vec<Finding> {
        let failed = self.failure.clone().map(|seen| Finding::observed(self.by, &self.node, vec![seen]));
        let rest = probes.iter().filter(|&&probe| probe != self.by);
        let blocked = rest.map(|&probe| Finding::new(probe, &self.node, Outcome::Blocked { by: self.by }));
        failed.into_iter().chain(blocked).collect()
    }
}
