//! Drops UDP 4789, or forwarded packets from other nodes' pods.

use nodeproof_model::Cni;

use super::target::*;

pub(super) const FAULT: Declaration = fault("pod-network-blocked", |at| match at.cni {
    Cni::Calico => Box::pin(at.set_rule("input", "udp dport 4789 drop")),
    _ => Box::pin(at.set_rule("forward", format!(r#"iifname "eth*" ip saddr {} drop"#, at.cluster.plan.pod_range))),
})
.on(Network::Known);
