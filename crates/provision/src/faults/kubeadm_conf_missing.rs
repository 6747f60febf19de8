//! Moves the file away.

use super::target::*;
use crate::cluster::control_plane::KUBEADM_CONFIG;

pub(super) const FAULT: Declaration =
    fault("kubeadm-conf-missing", |at| Box::pin(at.node.shell(SCRIPT, &[KUBEADM_CONFIG])))
        .before(Moment::Restart)
        .cluster_wide();

/// Where a provider that does not know kind's contract might have put it.
const SCRIPT: &str = r#"mv "$1" /etc/kubernetes/kubeadm-config.yaml"#;
