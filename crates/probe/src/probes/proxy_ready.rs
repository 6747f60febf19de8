//! kube-proxy's pod is ready on the node.

use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::ProxyReady,
    proves: "kube-proxy is ready on the node",
    needs: &[Probe::NodeReady],
    layer: 30,
    advice: "Look at the state, events and log of the DaemonSet's pod on the node.",
    paths: &[(&[Path::DaemonPod], "kube-proxy is ready on it. Skipped where the cluster has none")],
    permissions: &[(&["list"], "apps", "daemonsets", Scope::Cluster), (&["list", "watch"], "", "pods", Scope::Cluster)],
    on_control_plane: true,
    run: Run::OnNodes(|cluster| cluster.await_daemon(&cluster.daemons.proxy)),
    ..USUAL
};
