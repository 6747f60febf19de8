//! A pod calls the Service whose only backend it is.

use super::service;
use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Hairpin,
    proves: "a pod reaches itself through its own Service",
    needs: &[Probe::ProxyReady, Probe::Kubelet],
    layer: 92,
    advice: "Look at the kubelet's `hairpinMode`, the CNI's hairpin setting, and the masquerading of such packets.",
    paths: &[(&[Path::OwnService], "TCP and UDP from a Service's only backend to its ClusterIP")],
    waived_with: &[Probe::Service],
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let checks = service::by_cluster_ip(namespace, Path::OwnService, node, node)?;
    node.run_in(&node.server, namespace, namespace.options.sample_all(checks, 0)).await
}
