//! A pod that is taken out of a Service stops getting its traffic.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use nodeproof_agent::{PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::{Observation, Protocol};
use serde_json::json;

use super::service;
use crate::{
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
    prepare: Some(|namespace, names| {
        // The second backend is the client pod, whose readiness is another probe's matter.
        let spec = json!({ "publishNotReadyAddresses": true });
        Box::pin(service::prepare_another(namespace, format!("changing-{}", names.server), &names.server, spec))
    }),
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

/// Below the range from which the kernel picks.
const FLOW_PORT: u16 = 18080;

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let service = node.prepared(PROBE.probe)?.service()?;
    let ip = services::cluster_ip(service).ok_or_else(|| harness("reading a Service", "it has no address"))?;
    let (address, control) = ((ip, PORT).into(), node.server.control(namespace));
    let before = [
        Check::echo(namespace, Path::OldEndpoint, &node.server.name, (address, Protocol::Tcp), SMALL_PAYLOAD),
        Check::new(Path::OldEndpoint, Task::Flow { address, from_port: FLOW_PORT, expect: control.expect.clone() }),
    ];
    let here = |check: Check| check.to(&node.name);
    let mut seen = node.run_in(&node.client, namespace, before.map(here).into()).await?;
    let worked = seen.iter().zip([None, Some(FLOW_PORT)]).filter(|(seen, _)| seen.worked());
    let removed = |(_, from_port)| Task::Removed { address, from_port, control: control.clone() };
    let after: Vec<Check> = worked.map(removed).map(|task| here(Check::new(Path::RemovedEndpoint, task))).collect();
    if after.is_empty() {
        return Ok(seen);
    }

    let selector = json!({ "spec": { "selector": { POD_LABEL: node.client.name } } });
    namespace.patch_if_allowed::<Service>(&service.name_any(), selector).await?;
    let slice: Observation = service::published(namespace, service.clone(), &node.client).await?.1;
    let mut after = if slice.worked() { node.run_in(&node.client, namespace, after).await? } else { Vec::new() };
    // kube-proxy leaves flows alone while no endpoint is serving.
    if namespace.pod(&node.client.name).await.is_none_or(|pod| pods::is_ready(&pod).is_err()) {
        after.retain(|seen| seen.worked() || seen.protocol != Some(Protocol::Udp));
    }
    seen.extend([slice].into_iter().chain(after));
    Ok(seen)
}
