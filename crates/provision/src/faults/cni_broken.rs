//! Spoils Calico's token, or removes the routed network's plugin.

use nodeproof_model::Cni;

use super::target::*;

pub(super) const FAULT: Declaration = fault("cni-broken", |at| match at.cni {
    Cni::Calico => Box::pin(at.edit(KUBECONFIG, "s/token: .*/token: spoiled/")),
    _ => Box::pin(at.node.shell("mv /opt/cni/bin/ptp /kind/ptp", &[])),
})
.undone_by(|at| match at.cni {
    Cni::Calico => Box::pin(at.restore(KUBECONFIG)),
    _ => Box::pin(at.node.shell("[ ! -e /kind/ptp ] || mv /kind/ptp /opt/cni/bin/ptp", &[])),
})
.on(Network::Known);

/// The credentials with which the CNI plugin calls the API server.
const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";
