//! Drops the node's own packets to Services that lead to pods.

use super::target::*;

pub(super) const FAULT: Declaration = fault("host-to-service-dropped", |at| {
    let (services, pods) = (at.cluster.plan.service_range, at.cluster.plan.pod_range);
    Box::pin(
        at.set_rule("output", format!("ct direction original ct original ip daddr {services} ip daddr {pods} drop")),
    )
});
