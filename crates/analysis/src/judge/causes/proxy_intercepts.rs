//! A direct connection works, and one through the proxy in the node's `/etc/environment` does not.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "proxy-intercepts",
    summary: "The node reaches the API server directly, but its proxy settings send kubeadm elsewhere.",
    fix: "Add the control plane's name and the node, pod and Service ranges to `NO_PROXY`, for kubeadm, the kubelet \
          and containerd.",
    fits: |case| case.join_failed_on(Path::NodeByProxy),
};
