//! Masquerades traffic between pods as it enters or leaves the node.

use super::target::*;

pub(super) const FAULT: Declaration = fault("pod-source-rewritten", |at| {
    let between = format!("ip saddr {0} ip daddr {0} masquerade", at.cluster.plan.pod_range);
    Box::pin(at.set_chains(leaving(&format!("iifname {UPLINKS} {between}; oifname {UPLINKS} {between}"))))
});
