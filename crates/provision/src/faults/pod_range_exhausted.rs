//! Leaves the node one pod address.

use nodeproof_model::Cni;

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("pod-range-exhausted", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at))).on(Network::Known);

const POOL: (&str, &str) = ("IPPool", "ippools");

/// A worker's probes need two.
async fn inject(at: &Target) -> Result<()> {
    if at.cni != Cni::Calico {
        return at.edit_cni_config(r#"s|\("subnet":"[0-9.]*\)/[0-9]*|\1/30|"#).await;
    }
    let range = format!("198.18.2.{}/32", at.node.address().await?.octets()[3]);
    let spec = json!({ "cidr": range, "blockSize": 32, "assignmentMode": "Manual", "allowedUses": ["Workload"], "vxlanMode": "Always" });
    at.set_calico_resource(POOL, Some(spec)).await?;
    at.edit_cni_config(&format!(r#"s|"type": *"calico-ipam"|&, "ipv4_pools": ["{range}"]|"#)).await
}

async fn undo(at: &Target) -> Result<()> {
    at.restore(at.cni_config()).await?;
    if at.cni == Cni::Calico { at.set_calico_resource(POOL, None).await } else { Ok(()) }
}
