//! Turns on `serverTLSBootstrap`, with no one to approve the request.

use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::{Api, ResourceExt, api::ListParams};

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("serving-cert-pending", |at| Box::pin(at.set_in_kubelet("serverTLSBootstrap", "true")))
        .undone_by(|at| Box::pin(undo(at)));

async fn undo(at: &Target) -> Result<()> {
    at.restore_kubelet().await?;
    let (api, user) =
        (Api::<CertificateSigningRequest>::all(at.client.clone()), format!("system:node:{}", at.node.name));
    let serving = api.list(&ListParams::default().fields("spec.signerName=kubernetes.io/kubelet-serving")).await?;
    for request in serving.iter().filter(|request| request.spec.username.as_ref() == Some(&user)) {
        crate::found(api.delete(&request.name_any(), &Default::default()).await)?;
    }
    Ok(())
}
