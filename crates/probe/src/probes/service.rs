//! A pod reaches a new Service by its ClusterIP and its NodePort, and the right backend answers.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{join_all, try_join_all},
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use nodeproof_agent::{PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::{Observation, Outcome, Protocol};
use serde_json::{Value, json};

use crate::{
    check::ENOUGH,
    declaration::*,
    harness,
    pods::{self, POD_LABEL},
    services,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Service,
    proves: "a pod reaches a new Service by ClusterIP and NodePort",
    needs: &[Probe::ProxyReady, Probe::Scheduler],
    layer: 90,
    advice: "Look at the log of kube-proxy on the node, and at the node's packet rules.",
    paths: &[
        (&[Path::EndpointSlice], "A slice that this very Service owns lists this run's pod"),
        (
            &[Path::ClusterIp, Path::NodePort],
            "TCP and UDP to a backend on the next worker (on the same one, if it is alone) and to one on the \
             first peer, or on another. Their pods also call the worker's NodePort",
        ),
    ],
    on_peers: true,
    run: Run::FromPods(|peers| peers.each(|place| probe(peers, place))),
    ..USUAL
};

/// Makes the Services in front of a node's server pod: this probe's, and those that others have declared.
pub(crate) async fn create_all(
    namespace: &ProbeNamespace,
    pod: &str,
    others: impl Iterator<Item = &'static Declaration>,
) -> (Seen<Service>, HashMap<Probe, Seen<Service>>) {
    let mut more = Vec::new();
    for declared in others {
        let create = |(purpose, spec): AnotherService| create_another(namespace, purpose, pod, spec());
        more.extend(declared.service.map(|it| create(it).map(|made| (declared.probe, made))));
    }
    tokio::join!(create(namespace, pod), join_all(more).map(HashMap::from_iter))
}

/// A Service in front of the pod of the same name, in every family that the cluster has.
///
/// It has a NodePort unless the cluster refuses that, by a policy or because none is free.
async fn create(namespace: &ProbeNamespace, pod: &str) -> Seen<Service> {
    let of_type = |kind: &str| {
        namespace.create::<Service>(in_front_of(pod, pod, json!({ "type": kind, "ipFamilyPolicy": "PreferDualStack" })))
    };
    match of_type("NodePort").await {
        Err(Outcome::Error { message })
            if !namespace.options.promised && message.to_lowercase().contains("nodeport") =>
        {
            of_type("ClusterIP").await
        }
        created => created,
    }
}

/// One more Service in front of a pod, for another probe.
async fn create_another(namespace: &ProbeNamespace, purpose: &str, pod: &str, spec: Value) -> Seen<Service> {
    namespace.create_if_allowed(in_front_of(pod, &format!("{purpose}-{pod}"), spec)).await
}

fn in_front_of(pod: &str, name: &str, spec: Value) -> Value {
    let ports = Protocol::BOTH.map(|protocol| {
        let protocol = protocol.to_string();
        json!({ "name": protocol.to_lowercase(), "protocol": protocol, "port": PORT })
    });
    json!({ "metadata": { "name": name }, "spec": pods::merged(spec, &json!({ "selector": { POD_LABEL: pod }, "ports": ports })) })
}

/// Waits until the cluster has published a pod, given by its name and its uid, behind its Service.
pub(crate) async fn published(
    namespace: &ProbeNamespace,
    service: Service,
    (backend, uid): (&str, &str),
) -> Seen<(Service, Observation)> {
    let (all, name) = (namespace.slices(), service.name_any());
    let polled = all.until(namespace.options.deadlines.network, "listing EndpointSlices", || async {
        let slices = all.get(&name).await?.unwrap_or_default();
        Ok(services::lists_pod(&service, slices.iter().map(Arc::as_ref), uid)?)
    });
    let answer = match services::node_port(&service, Protocol::Tcp) {
        None if name == backend => "lists this run's pod; the cluster refused a NodePort, so none is tried",
        _ => "lists this run's pod",
    };
    let seen = polled.await?.observe(Path::EndpointSlice, name, |()| answer.to_owned());
    Ok((service, seen))
}

async fn probe(Peers { namespace, nodes, ring, .. }: &Peers<'_>, place: usize) -> Seen {
    let node = &*nodes[place];
    let (_, slice) = node.service.as_ref().map_err(Clone::clone)?;
    if slice.error.is_some() {
        return Ok(vec![slice.clone()]);
    }
    let is_usable = |other: &usize| nodes[*other].published().is_ok();
    let mut partners = ring.partners(place).into_iter().filter(is_usable).filter(|other| Some(*other) != ring.witness);
    // The next worker round the ring, which is this one when it is alone.
    let neighbour = partners.next().unwrap_or(place);
    // A second backend keeps a broken neighbour from leaving this node unproved.
    let second = ring.witness.filter(is_usable).or_else(|| partners.next_back());

    let mut outward = Vec::new();
    for backend in [neighbour].into_iter().chain(second) {
        outward.extend(checks(namespace, Path::ClusterIp, node, &nodes[backend])?);
        outward.extend(checks(namespace, Path::NodePort, node, &nodes[backend])?);
    }
    // With two callers, one that is broken leaves the NodePort provable.
    let callers = [neighbour].into_iter().chain(second).filter(|caller| *caller != place);
    let inward = try_join_all(callers.map(|caller| call_node_port(namespace, &nodes[caller], node)));
    let outward = namespace.options.sample_all(outward, ENOUGH - ENOUGH / 5);
    // Both are awaited to their end, since other probes may be sharing their calls.
    let (outward, inward) = tokio::join!(node.run(namespace, outward), inward);
    Ok([vec![slice.clone()], outward?, inward?.concat()].concat())
}

/// Gives nothing where the call never gets to the node. Cilium without kube-proxy turns it into one to the backend as it is made.
async fn call_node_port(namespace: &ProbeNamespace, caller: &ProbedNode, node: &ProbedNode) -> Seen {
    let checks = checks(namespace, Path::NodePort, node, node)?;
    let unchanged = checks.iter().find_map(|check| match &check.task {
        Task::Echo { address, expect, .. } if caller.has_exec && address.is_ipv4() == caller.client.ip.is_ipv4() => {
            Some(Task::SeenAs { address: *address, expect: expect.clone(), source: caller.client.ip })
        }
        _ => None,
    });
    let seen = caller.run(namespace, namespace.options.sample_all(checks, ENOUGH / 10)).await?;
    // A node's proxy gives what it passes on to a backend an address of the node's.
    let ask = unchanged.filter(|_| seen.iter().all(Observation::worked)).map(|task| Check::new(Path::NodePort, task));
    let sources = caller.run_within(Duration::ZERO, namespace, Vec::from_iter(ask)).await?;
    if !sources.iter().any(Observation::worked) {
        return Ok(seen);
    }
    let message =
        "NodePorts were not tried from other nodes, since the network rewrites such calls in the calling pod.";
    namespace.cluster.notices.warn("AllPathsWereTried", "NodePortBypassed", message.to_owned());
    Ok(Vec::new())
}

/// Reaches the Service of `backend` by its ClusterIPs from `proxy`, as another probe's path.
pub(super) fn by_cluster_ip(
    namespace: &ProbeNamespace,
    path: Path,
    proxy: &ProbedNode,
    backend: &ProbedNode,
) -> Seen<Vec<Check>> {
    Ok(checks(namespace, Path::ClusterIp, proxy, backend)?.into_iter().map(|check| Check { path, ..check }).collect())
}

/// Reaches the Service of `backend` by its ClusterIPs, or by its NodePort on the addresses of `proxy`.
fn checks(namespace: &ProbeNamespace, path: Path, proxy: &ProbedNode, backend: &ProbedNode) -> Seen<Vec<Check>> {
    let service = backend.published()?;
    let is_served = |ip: &IpAddr| backend.server.can_dial(*ip) && proxy.client.can_dial(*ip);
    let on_node = |ip: IpAddr| proxy.addresses.iter().copied().find(|own| own.is_ipv4() == ip.is_ipv4());
    let ips = services::cluster_ips(service).filter(is_served);
    let ips: Vec<IpAddr> = ips.filter_map(|ip| if path == Path::ClusterIp { Some(ip) } else { on_node(ip) }).collect();
    if ips.is_empty() {
        return Err(harness(&format!("probing {path}"), "no address is known in a family that the pods have"));
    }
    // kube-proxy shares traffic out to a stale slice's endpoints as well.
    let can_be_sampled =
        namespace.slices().last_known_of(&service.name_any()).iter().all(|it| services::owns(service, it));
    let check = |(ip, protocol)| {
        let port = if path == Path::ClusterIp { PORT } else { services::node_port(service, protocol)? };
        let check = Check::echo(namespace, path, &backend.server.name, ((ip, port).into(), protocol), SMALL_PAYLOAD);
        Some(Check { can_be_sampled, ..check.to(&backend.name) })
    };
    Ok(ips.into_iter().flat_map(|ip| Protocol::BOTH.map(|protocol| (ip, protocol))).filter_map(check).collect())
}
