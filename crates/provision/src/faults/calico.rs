//! Faults that are caused through Calico.

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Api, Client,
    api::{DeleteParams, Patch, PatchParams},
};
use nodeproof_model::{CauseCode::PodRangeExhausted, PROBED_NODE_LABEL};
use serde_json::{Value, json};

use super::{Saboteur, control_plane::replace_daemon_pod, edit, restore};
use crate::{
    Node,
    calico::{ADDRESS_DETECTION, AGENT, resources},
    found,
};

/// The credentials with which the CNI plugin calls the API server.
pub(super) const KUBECONFIG: &str = "/etc/cni/net.d/calico-kubeconfig";
const CONFIG: &str = "/etc/cni/net.d/10-calico.conflist";
const POOL: (&str, &str) = ("IPPool", "ippools");
const POLICY: (&str, &str) = ("GlobalNetworkPolicy", "globalnetworkpolicies");

pub(super) async fn signal_felix(node: &Node, signal: &str) -> Result<()> {
    node.shell(r#"kill "-$1" "$(pgrep -f '^calico-node -felix *$')""#, &[signal]).await
}

/// Gives the node a second interface, which `first-found` takes because it is the newest.
pub(super) async fn misdetect_address(saboteur: &Saboteur<'_>, node: &Node) -> Result<()> {
    saboteur.fence_made_up_addresses().await?;
    let address = format!("198.18.1.{}/24", node.address().await?.octets()[3]);
    node.shell(
        r#"ip link add second type bridge && ip address add "$1" dev second && ip link set second up"#,
        &[&address],
    )
    .await?;
    detect(saboteur.client, node, "first-found").await
}

pub(super) async fn detect_address_again(saboteur: &Saboteur<'_>, node: &Node) -> Result<()> {
    node.shell("[ ! -e /sys/class/net/second ] || ip link delete second", &[]).await?;
    detect(saboteur.client, node, ADDRESS_DETECTION.1).await?;
    patch_agent(saboteur.client, json!({ "updateStrategy": { "type": "RollingUpdate" } })).await
}

/// Changes the method for one node's pod alone: with `OnDelete`, the others keep running as they are.
async fn detect(client: &Client, node: &Node, method: &str) -> Result<()> {
    let container = json!({ "name": AGENT, "env": [{ "name": ADDRESS_DETECTION.0, "value": method }] });
    let strategy = json!({ "type": "OnDelete", "rollingUpdate": null });
    patch_agent(client, json!({ "updateStrategy": strategy, "template": { "spec": { "containers": [container] } } }))
        .await?;
    replace_daemon_pod(client, AGENT, &node.name).await
}

async fn patch_agent(client: &Client, spec: Value) -> Result<()> {
    let api = Api::<DaemonSet>::namespaced(client.clone(), "kube-system");
    Ok(api.patch(AGENT, &PatchParams::default(), &Patch::Strategic(json!({ "spec": spec }))).await.map(drop)?)
}

pub(super) async fn allow_everything(client: &Client, node: &Node) -> Result<()> {
    let selector = format!("{PROBED_NODE_LABEL} == '{}'", node.name);
    let spec = json!({ "order": 0, "selector": selector, "types": ["Ingress"], "ingress": [{ "action": "Allow" }] });
    create(client, POLICY, node, spec).await
}

pub(super) async fn stop_allowing(client: &Client, node: &Node) -> Result<()> {
    delete(client, POLICY, node).await
}

/// Ties the node to a pool of one address, and a worker's probes need two.
pub(super) async fn shrink_pool(client: &Client, node: &Node) -> Result<()> {
    let range = format!("198.18.2.{}/32", node.address().await?.octets()[3]);
    let spec = json!({ "cidr": range, "blockSize": 32, "assignmentMode": "Manual", "allowedUses": ["Workload"], "vxlanMode": "Always" });
    create(client, POOL, node, spec).await?;
    edit(node, PodRangeExhausted, CONFIG, &format!(r#"s|"type": *"calico-ipam"|&, "ipv4_pools": ["{range}"]|"#)).await
}

pub(super) async fn restore_pool(client: &Client, node: &Node) -> Result<()> {
    restore(node, PodRangeExhausted, CONFIG).await?;
    delete(client, POOL, node).await
}

async fn create(client: &Client, kind: (&str, &str), node: &Node, spec: Value) -> Result<()> {
    let name = format!("fault-{}", node.name);
    let object =
        json!({ "apiVersion": "crd.projectcalico.org/v1", "kind": kind.0, "metadata": { "name": name }, "spec": spec });
    Ok(resources(client, kind).patch(&name, &PatchParams::apply("nodeproof"), &Patch::Apply(object)).await.map(drop)?)
}

async fn delete(client: &Client, kind: (&str, &str), node: &Node) -> Result<()> {
    found(resources(client, kind).delete(&format!("fault-{}", node.name), &DeleteParams::default()).await).map(drop)
}
