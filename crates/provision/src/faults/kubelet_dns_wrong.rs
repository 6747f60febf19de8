//! Edits `clusterDNS`.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("kubelet-dns-wrong", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(at.restore_kubelet()));

async fn inject(at: &Target) -> Result<()> {
    // The lowest 16 addresses of the range are never given to a Service unasked.
    let unused = at.cluster.plan.service_range.hosts().nth(12).context("the Service range is too small")?;
    at.edit_kubelet(&format!("/^clusterDNS:/{{n;s/- .*/- {unused}/}}")).await
}
