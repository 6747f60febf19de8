//! Faults of the whole cluster, and the restarts that faults need.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use nodeproof_host::retry;
use nodeproof_model::{
    CauseCode::{ApiEndpointUnroutable, EndpointPinnedToIp},
    Cni, Path,
};
use serde_json::json;

use super::{LIMIT, Saboteur, edit, restore};
use crate::{Node, calico, look, settle, taints};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const ELSEWHERE: &str = "198.18.0.1";

/// Has the API server advertise an address that only its own node has.
pub(super) async fn advertise_elsewhere(saboteur: &Saboteur<'_>) -> Result<()> {
    let node = saboteur.cluster.control_plane();
    saboteur.fence_made_up_addresses().await?;
    node.run(&["ip", "address", "replace", &format!("{ELSEWHERE}/32"), "dev", "lo"]).await?;
    let sed = format!("s/--advertise-address=.*/--advertise-address={ELSEWHERE}/");
    restart_api_server(saboteur, &node, edit(&node, ApiEndpointUnroutable, MANIFEST, &sed), false).await
}

/// The made-up address stays on the loopback. Pods that watch the API are still connected through it, and would
/// take most of a minute to find their connections dead.
pub(super) async fn advertise_again(saboteur: &Saboteur<'_>) -> Result<()> {
    let node = saboteur.cluster.control_plane();
    if node.run(&["cat", MANIFEST]).await?.contains(ELSEWHERE) {
        restart_api_server(saboteur, &node, restore(&node, ApiEndpointUnroutable, MANIFEST), true).await?;
    }
    Ok(())
}

/// Leaves the cluster as kubeadm makes it without a `controlPlaneEndpoint`, but for the kubelets.
pub(super) async fn pin_clients(saboteur: &Saboteur<'_>) -> Result<()> {
    let (node, client) = (saboteur.cluster.control_plane(), saboteur.client);
    let (name, address) = (format!("//{}:", node.name), format!("//{}:", node.address().await?));
    edit(&node, EndpointPinnedToIp, "/etc/kubernetes/admin.conf", &format!("s|{name}|{address}|")).await?;
    for (namespace, map) in [("kube-system", "kube-proxy"), ("kube-public", "cluster-info")] {
        let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let mut data = api.get(map).await?.data.unwrap_or_default();
        data.values_mut().for_each(|text| *text = text.replace(&name, &address));
        api.patch(map, &PatchParams::default(), &Patch::Merge(json!({ "data": data }))).await?;
    }
    Ok(())
}

/// Makes a `change` to the manifest, and waits until workers find the API Service `reachable` or not.
async fn restart_api_server(
    saboteur: &Saboteur<'_>,
    node: &Node,
    change: impl Future<Output = Result<()>>,
    reachable: bool,
) -> Result<()> {
    let Saboteur { cluster, client, .. } = *saboteur;
    let old = node.run(&["pgrep", "-x", "kube-apiserver"]).await?;
    change.await?;
    // Blind to the nodes' leases, it would mark them and their pods as not ready as soon as the API server is back.
    // It is replaced below, or else by its liveness probe.
    signal(node, &processes(node, CONTROLLER_MANAGER).await?, "STOP").await?;
    // Once it has stopped listening, it would only wait half a minute for watches to end.
    let script = r#"timeout 50 sh -c 'while ss -Hltnp sport = :6443 | grep -q "pid=$0,"; do sleep 0.1; done' "$1"
        kill -KILL "$1" 2>/dev/null || true"#;
    node.shell(script, &[old.trim()]).await?;

    retry(LIMIT, "waiting for the API server", || crate::control_plane::check_ready(node)).await?;
    // A program's watches back off one by one, for up to a minute, so one that is back says nothing of the others.
    try_join_all([CONTROLLER_MANAGER, "kube-scheduler"].map(|name| replace_static_pod(node, name))).await?;
    for worker in cluster.plan.worker_names() {
        let worker = cluster.engine.node(&worker);
        retry(LIMIT, "waiting for kube-proxy to follow", || async {
            let seen = look::connect(&worker, Path::NodeToApiService, look::api_service(cluster)?).await?;
            ensure!(seen.worked() == reachable, "{seen}");
            Ok(())
        })
        .await?;
    }
    // CoreDNS and Felix start afresh too, where they can reach the API server.
    let restartable = if reachable { cluster.plan.node_names() } else { vec![node.name.clone()] };
    let reload_dns = async |name: &String| {
        let node = cluster.engine.node(name);
        signal(&node, &processes(&node, "coredns").await?, "USR1").await
    };
    try_join_all(restartable.iter().map(reload_dns)).await?;
    let restartable = restartable.iter().filter(|_| saboteur.cni == Cni::Calico);
    try_join_all(restartable.map(|name| replace_daemon_pod(client, calico::AGENT, name))).await?;
    // A cluster that has another fault may never get there, and the probes will say so.
    let _ = settle::watchers(cluster, client, &cluster.plan.node_names(), 2 * crate::BRIEF).await;
    Ok(())
}

/// A new label makes a new pod. A program that was only killed would be held back for longer each time.
async fn replace_static_pod(node: &Node, name: &str) -> Result<()> {
    let script = r#"manifest=/etc/kubernetes/manifests/$1.yaml copy=/kind/$1.yaml
        cp -p "$manifest" "$copy"
        sed -i -e '/^    nodeproof-start:/d' -e "/^  labels:/a\\    nodeproof-start: t$(date +%s%N)" "$copy"
        grep -q nodeproof-start "$copy" || { echo "$manifest is not as expected"; exit 1; }
        mv "$copy" "$manifest""#;
    let old = processes(node, name).await?;
    node.shell(script, &[name]).await?;
    signal(node, &old, "KILL").await
}

/// The ids of whatever runs as `program`. Linux cuts a process's name short, and the controller manager's is then
/// the same as that of Calico's controllers, so this reads the command line.
async fn processes(node: &Node, program: &str) -> Result<String> {
    node.run(&["sh", "-c", r#"pgrep -f "^([^ ]*/)?$1( |$)" || [ $? = 1 ]"#, "sh", program]).await
}

/// Any of the processes may have ended by now.
async fn signal(node: &Node, ids: &str, signal: &str) -> Result<()> {
    node.shell(r#"for id in $2; do kill "-$1" $id || [ ! -e /proc/$id ]; done"#, &[signal, ids]).await
}

/// Brings DNS back on the control plane, where it was while the workers were in quarantine.
pub(super) async fn revive_dns(saboteur: &Saboteur<'_>) -> Result<()> {
    let (client, workers) = (saboteur.client, saboteur.cluster.plan.worker_names());
    let keep_off = |wanted| {
        try_join_all(workers.iter().map(move |worker| taints::set(client, worker, "nodeproof/mending", wanted)))
    };
    let scaled = async { keep_off(true).await.and(scale_dns(client, 2).await) }.await;
    keep_off(false).await.and(scaled)
}

pub(super) async fn scale_dns(client: &Client, replicas: usize) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), "kube-system");
    deployments
        .patch("coredns", &PatchParams::default(), &Patch::Merge(json!({ "spec": { "replicas": replicas } })))
        .await?;
    let (pods, of_dns) = (system_pods(client), ListParams::default().labels("k8s-app=kube-dns"));
    retry(LIMIT, "waiting for CoreDNS to be scaled", || async {
        let count = pods
            .list(&of_dns)
            .await?
            .iter()
            .filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()))
            .count();
        ensure!(count == replicas, "{count} of its pods are placed");
        Ok(())
    })
    .await
}

fn system_pods(client: &Client) -> Api<Pod> {
    Api::namespaced(client.clone(), "kube-system")
}

/// Deletes the pod that `app` has on a node, and waits until its successor is ready.
pub(super) async fn replace_daemon_pod(client: &Client, app: &str, node: &str) -> Result<()> {
    let pods = system_pods(client);
    let there = ListParams::default().labels(&format!("k8s-app={app}")).fields(&format!("spec.nodeName={node}"));
    pods.delete_collection(&DeleteParams::default().grace_period(1), &there).await?;
    retry(LIMIT, &format!("waiting for {app} on {node}"), || async {
        let new = pods.list(&there).await?.into_iter().find(|pod| pod.metadata.deletion_timestamp.is_none());
        let conditions =
            new.context("it has no pod there")?.status.and_then(|status| status.conditions).unwrap_or_default();
        ensure!(conditions.iter().any(|one| one.type_ == "Ready" && one.status == "True"), "its pod is not ready");
        Ok(())
    })
    .await
}
