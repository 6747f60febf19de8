//! Adds the cloud provider's `uninitialized` taint.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("leftover-taint", |at| Box::pin(set(at, true))).undone_by(|at| Box::pin(set(at, false)));

async fn set(at: &Target, wanted: bool) -> Result<()> {
    let key = "node.cloudprovider.kubernetes.io/uninitialized";
    nodeproof_verify::taints::set(&at.client, &at.node.name, key, wanted).await.map(drop)
}
