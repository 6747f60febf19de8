//! What makes a throw-away cluster come up sooner. None of it changes what a worker does.

use anyhow::Result;
use bollard::models::ContainerUpdateBody;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use nodeproof_host::within;
use nodeproof_model::Version;
use serde_json::{Value, json};

use crate::{BRIEF, Node, found};

/// A patch of kubeadm's configuration, for the control plane's own programs.
pub(crate) fn control_plane(version: Version) -> Value {
    // There is no one to elect. With a lease, both exit whenever the API server restarts, and back off for minutes.
    let unhurried = json!({ "extraArgs": { "leader-elect": "false", "kube-api-qps": "200", "kube-api-burst": "400" } });
    // RSA keys take a second or two to find. This gate is known up to 1.34, and kind's kubeadm API has no other way.
    let gates = if version.minor <= 34 { json!({ "PublicKeysECDSA": true }) } else { json!({}) };
    // A stop of the container loses nothing without the sync, and a crash of the machine may lose the cluster.
    // The only member would wait up to a second for others before it elects itself.
    let etcd = json!({ "unsafe-no-fsync": "true", "heartbeat-interval": "25", "election-timeout": "125" });
    json!({
        "kind": "ClusterConfiguration",
        "featureGates": gates,
        "controllerManager": unhurried,
        "scheduler": unhurried,
        "etcd": { "local": { "extraArgs": etcd } },
    })
}

/// Has the control plane's container come far before the workers' where cores are short, or only a little.
///
/// A weight counts against every container on the engine, and the high one can keep another cluster's node from
/// running anything for seconds. So only a container that runs alone gets it. An engine that cannot weigh is merely slower.
pub async fn put_first(node: &Node, is_first: bool) {
    let is_alone = async || node.docker.list_containers(None).await.is_ok_and(|running| running.len() == 1);
    let shares = if is_first && is_alone().await { 32 * 1024 } else { 2 * 1024 };
    let weight = ContainerUpdateBody { cpu_shares: Some(shares), ..Default::default() };
    let _ = node.docker.update_container(&node.name, weight).await;
}

/// A readiness probe that asks every second, and gives up after as long as one that asks every ten.
///
/// A startup probe would not do: a kubelet that has just started sleeps for a random part of each probe's period.
pub(crate) fn quick_readiness(get: Value) -> Value {
    json!({ "httpGet": get, "periodSeconds": 1, "timeoutSeconds": 1, "failureThreshold": 25 })
}

/// Gives CoreDNS such a probe. That costs nothing while no node is Ready, since none of its pods has started.
pub async fn hasten_dns(client: &Client) -> Result<()> {
    let container =
        json!({ "name": "coredns", "readinessProbe": quick_readiness(json!({ "port": 8181, "path": "/ready" })) });
    // The earlier pods all go at once, and none of them starts in vain.
    let strategy = json!({ "rollingUpdate": { "maxUnavailable": "100%" } });
    let patch = json!({ "spec": { "strategy": strategy, "template": { "spec": { "containers": [container] } } } });
    let api = Api::<Deployment>::namespaced(client.clone(), "kube-system");
    let change = async { found(api.patch("coredns", &PatchParams::default(), &Patch::Strategic(patch)).await) };
    within(BRIEF, "changing CoreDNS", change).await.map(drop)
}
