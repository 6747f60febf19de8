//! Pods reach the cluster, and not a target outside it. Blames no node if that holds on all.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "egress-blocked",
    summary: "Pods cannot connect to a target outside the cluster.",
    fix: "Check that the target is up, that traffic from the pod range is masqueraded as it leaves the node, and \
          that no firewall or egress policy drops it.",
    fits: |case| case.all_in(Probe::Egress, Observation::was_lost),
};
