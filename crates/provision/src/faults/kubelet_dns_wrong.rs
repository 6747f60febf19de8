//! Edits `clusterDNS`.

use super::target::*;
use crate::KUBELET_CONFIG;

pub(super) const FAULT: Declaration =
    fault("kubelet-dns-wrong", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at)));

const RESTART_KUBELET: &str = "systemctl restart kubelet
    timeout 30 bash -c 'until : </dev/tcp/127.0.0.1/10250; do sleep 0.2; done' 2>/dev/null";

async fn inject(at: &Target) -> Result<()> {
    // The lowest 16 addresses of the range are never given to a Service unasked.
    let unused = at.cluster.plan.service_range.hosts().nth(12).context("the Service range is too small")?;
    at.edit(KUBELET_CONFIG, &format!("/^clusterDNS:/{{n;s/- .*/- {unused}/}}")).await?;
    at.node.shell(RESTART_KUBELET, &[]).await
}

async fn undo(at: &Target) -> Result<()> {
    at.restore(KUBELET_CONFIG).await?;
    at.node.shell(RESTART_KUBELET, &[]).await
}
