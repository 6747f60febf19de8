//! The control plane has no `/kind/kubeadm.conf`. On a new address it then has no certificate either.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "kubeadm-conf-missing",
    summary: "The node has no /kind/kubeadm.conf, which it needs to follow a change of address.",
    fix: "Write kubeadm's configuration to /kind/kubeadm.conf, and run kubeadm with that very file. To repair a control \
          plane, put the file there with its new address and run `kubeadm init phase certs apiserver --config \
          /kind/kubeadm.conf`.",
    fits: |case| case.failed_with(Path::KubeadmConfig, ErrorKind::NotFound),
};
