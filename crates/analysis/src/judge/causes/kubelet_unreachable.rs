//! The kubelet's lease is fresh, and neither logs nor exec gets a connection, or the API server says that it could not
//! dial.

use crate::judge::case::*;

/// A kubelet renews its lease every ten seconds, and counts as gone after forty.
const FRESH_LEASE_MS: u64 = 40_000;

pub(super) const CAUSE: Declaration = Declaration {
    code: "kubelet-unreachable",
    summary: "The kubelet is alive, but the API server cannot reach it for logs and exec.",
    fix: "Let TCP 10250 pass from the control plane to the node's InternalIP.",
    fits: |case| {
        let age = case.facts()?.lease_age_ms.filter(|_| case.layer == Probe::Kubelet)?;
        // Logs and exec take the same port. Where one works, only the API server's own word puts the fault there.
        let is_reached = case.finding(Probe::Kubelet)?.observations.iter().any(Observation::worked);
        let could_not_dial = |seen: &&Observation| {
            seen.was_lost() && !is_reached || seen.error.as_ref().is_some_and(|error| error.message.contains("dial"))
        };
        let note = format!("the kubelet renewed its lease {} ago", nodeproof_model::text::duration(age));
        found(age < FRESH_LEASE_MS && case.failed.iter().any(could_not_dial), vec![note])
    },
};
