//! Spoils Calico's token, or removes the routed network's plugin.

use nodeproof_model::Cni;

use super::target::*;

pub(super) const FAULT: Declaration = fault("cni-broken", |at| match at.cni {
    Cni::Calico => Box::pin(spoil_token(at)),
    _ => Box::pin(at.node.shell("mv /opt/cni/bin/ptp /kind/ptp", &[])),
})
.undone_by(|at| match at.cni {
    Cni::Calico => Box::pin(restore_token(at)),
    _ => Box::pin(at.node.shell("[ ! -e /kind/ptp ] || mv /kind/ptp /opt/cni/bin/ptp", &[])),
})
.on(Network::Known);

/// The credentials with which the CNI plugin calls the API server.
const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";

/// calico-node writes the file again whenever its own token changes, as it does after a restart of the kubelet. It does
/// not see a copy that is mounted over the file.
async fn spoil_token(at: &Target) -> Result<()> {
    let cover = r#"mountpoint -q "$1" || { cp -p "$1" /kind/calico-token && mount --bind /kind/calico-token "$1"; }"#;
    at.node.shell(cover, &[KUBECONFIG]).await?;
    at.edit(KUBECONFIG, "s/token: .*/token: spoiled/").await
}

async fn restore_token(at: &Target) -> Result<()> {
    at.restore(KUBECONFIG).await?;
    at.node.shell(r#"! mountpoint -q "$1" || { umount "$1" && rm /kind/calico-token; }"#, &[KUBECONFIG]).await
}
