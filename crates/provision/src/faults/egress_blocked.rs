//! Lets traffic for anything but a node leave with the pod's own address, unmasqueraded.

use super::target::*;

pub(super) const FAULT: Declaration = fault("egress-blocked", |at| Box::pin(inject(at)));

async fn inject(at: &Target) -> Result<()> {
    let (pods, mut nodes) = (at.cluster.plan.pod_range, Vec::new());
    for node in at.cluster.running_nodes().await? {
        nodes.push(node.address().await?.to_string());
    }
    let outward = format!("ip saddr {pods} ip daddr != {pods} ip daddr != {{ {} }}", nodes.join(", "));
    at.set_chains(leaving(&format!("oifname eth0 {outward} snat to ip saddr"))).await
}
