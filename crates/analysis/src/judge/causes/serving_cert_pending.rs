//! The kubelet's port is open, and its TLS handshake ends in an internal error.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "serving-cert-pending",
    summary: "The kubelet has no serving certificate, so logs, exec, port-forward and metrics fail.",
    fix: "Approve its request in `kubectl get csr`, or run an approver for the signer \
          kubernetes.io/kubelet-serving, or turn `serverTLSBootstrap` off.",
    fits: |case| {
        let mut errors = case.failed.iter().filter_map(|seen| seen.error.as_ref());
        found(case.layer == Probe::Kubelet && errors.any(|it| it.message.contains("tls: internal error")), Vec::new())
    },
};
