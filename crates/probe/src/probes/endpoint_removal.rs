//! A pod that is taken out of a Service stops getting its traffic.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use nodeproof_agent::{PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::{ErrorKind, Observation, Protocol};
use serde_json::json;

use super::service;
use crate::{
    cluster::Role,
    declaration::*,
    harness,
    pods::{self, POD_LABEL},
    services,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::EndpointRemoval,
    proves: "a pod that is taken out of a Service stops getting its traffic",
    needs: &[Probe::ProxyReady, Probe::Kubelet],
    layer: 94,
    advice: "Look at the log of kube-proxy on the node, and for stale entries in `conntrack -L`.",
    paths: &[(
        &[Path::EndpointSlice, Path::OldEndpoint, Path::RemovedEndpoint],
        "A backend answers, and the Service is given another. Neither new connections nor a UDP flow from before \
             reach the first any more, though it still runs",
    )],
    optional: &[(&["patch"], "", "services", Scope::Own)],
    waived_with: &[Probe::Service],
    // The second backend may be the client pod, whose readiness is another probe's matter.
    service: Some(("changing", || json!({ "publishNotReadyAddresses": true }))),
    phase: Phase::First,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

/// Below the range from which the kernel picks.
const FLOW_PORT: u16 = 18080;

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let service = node.service_of(PROBE.probe)?;
    let ip = services::cluster_ip(service).ok_or_else(|| harness("reading a Service", "it has no address"))?;
    let (address, control) = ((ip, PORT).into(), node.server.control(namespace));
    let before = [
        Check::echo(namespace, Path::OldEndpoint, &node.server.name, (address, Protocol::Tcp), SMALL_PAYLOAD),
        Check::new(Path::OldEndpoint, Task::Flow { address, from_port: FLOW_PORT, expect: control.expect.clone() }),
    ];
    let here = |check: Check| check.to(&node.name);
    let mut seen = node.run_in(&node.client, namespace, before.map(here).into()).await?;
    let worked = seen.iter().zip([None, Some(FLOW_PORT)]).filter(|(seen, _)| seen.worked());
    let tasks =
        Vec::from_iter(worked.map(|(_, from_port)| Task::Removed { address, from_port, control: control.clone() }));
    if tasks.is_empty() {
        return Ok(seen);
    }

    let replace_by = async |(name, uid): (&str, &str)| {
        let selector = json!({ "spec": { "selector": { POD_LABEL: name } } });
        namespace.patch_if_allowed::<Service>(&service.name_any(), selector).await?;
        let slice = service::published(namespace, service.clone(), (name, uid)).await?.1;
        node.under_way.cancel();
        let checks =
            tasks.iter().filter(|_| slice.worked()).map(|it| here(Check::new(Path::RemovedEndpoint, it.clone())));
        let mut after = node.run_in(&node.client, namespace, checks.collect()).await?;
        // kube-proxy leaves flows alone while no endpoint is serving.
        if ready(namespace, name).await.is_none() {
            after.retain(|seen| seen.worked() || seen.protocol != Some(Protocol::Udp));
        }
        Seen::Ok([vec![slice], after].concat())
    };
    if let Some(other) = ready_before_the_client(namespace, node).await {
        let after = replace_by((&other.name_any(), &other.uid().unwrap_or_default())).await?;
        // Any other failure may be the other node's, and one that is not ready any more has shown nothing.
        let is_telling = |seen: &Observation| seen.worked() || seen.failed_with(ErrorKind::Stale);
        if after.iter().all(is_telling) && after.len() > tasks.len() {
            return Ok([seen, after].concat());
        }
    }
    seen.extend(replace_by((&node.client.name, &node.client.uid)).await?);
    Ok(seen)
}

async fn ready(namespace: &ProbeNamespace, pod: &str) -> Option<Arc<Pod>> {
    namespace.pod(pod).await.filter(|pod| pods::is_ready(pod).is_ok())
}

/// The control plane's pod, while the client is not ready. Its turning ready would take kube-proxy one sync more.
async fn ready_before_the_client(namespace: &ProbeNamespace, node: &ProbedNode) -> Option<Arc<Pod>> {
    let index = namespace.cluster.members.iter().rposition(|(_, role)| *role == Role::ControlPlane)?;
    match ready(namespace, &node.client.name).await {
        Some(_) => None,
        None => ready(namespace, &PodNames::of(namespace, index, Role::ControlPlane).server).await,
    }
}
