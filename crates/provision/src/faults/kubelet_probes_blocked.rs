//! Drops the node's new TCP connections to its own pods.

use super::target::*;

pub(super) const FAULT: Declaration = fault("kubelet-probes-blocked", |at| {
    let to_pods = format!("oifname != lo oifname != {UPLINKS} ct original ip daddr {}", at.cluster.plan.pod_range);
    Box::pin(at.set_rule("output", format!("meta l4proto tcp ct state new {to_pods} drop")))
});
