//! The pod of the CNI's DaemonSet is ready on the node.

use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::CniReady,
    proves: "the CNI's agent is ready on the node",
    needs: &[Probe::NodeReady],
    layer: 20,
    advice: "Look at the state, events and log of the DaemonSet's pod on the node.",
    paths: &[(&[Path::DaemonPod], "The CNI's pod is ready on it. Skipped where the network has no agent")],
    permissions: &[(&["list"], "apps", "daemonsets", Scope::Cluster), (&["list", "watch"], "", "pods", Scope::Cluster)],
    on_control_plane: true,
    run: Run::OnNodes(|cluster| cluster.await_daemon(&cluster.daemons.cni)),
    ..USUAL
};
