//! What the API server tells about nodes.

use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_model::{CONTROL_PLANE_ROLE, NodeFacts};

use crate::{Seen, poll::request, prerequisites::ready_condition};

pub(crate) async fn nodes(client: &Client) -> Seen<Vec<Node>> {
    Ok(request("listing nodes", Api::<Node>::all(client.clone()).list(&ListParams::default())).await?.items)
}

pub(crate) async fn of_all_nodes(client: &Client) -> Seen<Vec<NodeFacts>> {
    let (api, all) = (Api::<Lease>::namespaced(client.clone(), "kube-node-lease"), ListParams::default());
    let (nodes, leases) = tokio::join!(nodes(client), request("listing leases", api.list(&all)));
    // Without them a lease's age is unknown, and no more than that.
    let leases = leases.map(|leases| leases.items).unwrap_or_default();
    let lease = |node: &Node| leases.iter().find(|lease| lease.metadata.name == node.metadata.name);
    Ok(nodes?.iter().map(|node| of_node(node, lease(node))).collect())
}

fn of_node(node: &Node, lease: Option<&Lease>) -> NodeFacts {
    let status = node.status.clone().unwrap_or_default();
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let internal = status.addresses.iter().flatten().find(|entry| entry.type_ == "InternalIP");
    let calico = node.annotations().get("projectcalico.org/IPv4Address");
    let renewed = lease.and_then(|lease| lease.spec.as_ref()?.renew_time.as_ref());

    let mut facts = NodeFacts::named(node.name_any());
    facts.control_plane = node.labels().contains_key(CONTROL_PLANE_ROLE);
    facts.internal_ip = internal.and_then(|entry| entry.address.parse().ok());
    facts.cni_address = calico.and_then(|range| range.split('/').next()?.parse().ok());
    facts.kubelet_version = status.node_info.map(|info| info.kubelet_version);
    facts.ready_at = ready_condition(node)
        .filter(|ready| ready.status == "True")
        .and_then(|ready| Some(ready.last_transition_time.as_ref()?.0));
    let network = status.conditions.iter().flatten().find(|one| one.type_ == "NetworkUnavailable");
    facts.network_up_at =
        network.filter(|one| one.status == "False").and_then(|one| Some(one.last_transition_time.as_ref()?.0));
    facts.lease_age_ms = renewed
        .map(|time| k8s_openapi::jiff::Timestamp::now().duration_since(time.0).as_millis().try_into().unwrap_or(0));
    facts.taints = taints.map(|taint| format!("{}:{}", taint.key, taint.effect)).collect();
    facts
}
