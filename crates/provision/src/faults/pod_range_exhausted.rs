//! Leaves the node one pod address.

use nodeproof_model::Cni;

use super::target::*;
use crate::network::routed;

pub(super) const FAULT: Declaration =
    fault("pod-range-exhausted", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at))).on(Network::Known);

const CONFIG: &str = "/etc/cni/net.d/10-calico.conflist";
const POOL: (&str, &str) = ("IPPool", "ippools");

/// A worker's probes need two.
async fn inject(at: &Target) -> Result<()> {
    if at.cni != Cni::Calico {
        return at.edit(routed::CONFIG, r#"s|\("subnet":"[0-9.]*\)/[0-9]*|\1/30|"#).await;
    }
    let range = format!("198.18.2.{}/32", at.node.address().await?.octets()[3]);
    let spec = json!({ "cidr": range, "blockSize": 32, "assignmentMode": "Manual", "allowedUses": ["Workload"], "vxlanMode": "Always" });
    at.set_calico_resource(POOL, Some(spec)).await?;
    at.edit(CONFIG, &format!(r#"s|"type": *"calico-ipam"|&, "ipv4_pools": ["{range}"]|"#)).await
}

async fn undo(at: &Target) -> Result<()> {
    if at.cni != Cni::Calico {
        return at.restore(routed::CONFIG).await;
    }
    at.restore(CONFIG).await?;
    at.set_calico_resource(POOL, None).await
}
