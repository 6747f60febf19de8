//! Advertises an address on the control plane's loopback.

use futures::future::try_join_all;
use nodeproof_host::retry;
use nodeproof_model::{Cni, Path};

use super::target::*;
use crate::{
    Node,
    inspect::{reachability, settle},
    network::calico,
};

pub(super) const FAULT: Declaration =
    fault("api-endpoint-unroutable", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at))).cluster_wide();

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const CONTROLLER_MANAGER: &str = "kube-controller-manager";
const ELSEWHERE: &str = "198.18.0.1";

async fn inject(at: &Target) -> Result<()> {
    at.fence_made_up_addresses().await?;
    at.node.run(&["ip", "address", "replace", &format!("{ELSEWHERE}/32"), "dev", "lo"]).await?;
    let sed = format!("s/--advertise-address=.*/--advertise-address={ELSEWHERE}/");
    restart_api_server(at, at.edit(MANIFEST, &sed), false).await
}

/// The made-up address stays on the loopback. Pods that watch the API are still connected through it, and would
/// take most of a minute to find their connections dead.
async fn undo(at: &Target) -> Result<()> {
    if at.node.run(&["cat", MANIFEST]).await?.contains(ELSEWHERE) {
        restart_api_server(at, at.restore(MANIFEST), true).await?;
    }
    Ok(())
}

/// Makes a `change` to the manifest, and waits until workers find the API Service `reachable` or not.
async fn restart_api_server(at: &Target, change: impl Future<Output = Result<()>>, reachable: bool) -> Result<()> {
    let Target { cluster, client, node, .. } = at;
    let old = node.run(&["pgrep", "-x", "kube-apiserver"]).await?;
    change.await?;
    // Blind to the nodes' leases, it would mark them and their pods as not ready as soon as the API server is back.
    // It is replaced below, or else by its liveness probe.
    signal(node, &processes(node, CONTROLLER_MANAGER).await?, "STOP").await?;
    // Once it has stopped listening, it would only wait half a minute for watches to end.
    let script = r#"timeout 50 sh -c 'while ss -Hltnp sport = :6443 | grep -q "pid=$0,"; do sleep 0.1; done' "$1"
        kill -KILL "$1" 2>/dev/null || true"#;
    node.shell(script, &[old.trim()]).await?;

    retry(LIMIT, "waiting for the API server", || crate::cluster::control_plane::check_ready(node)).await?;
    // A program's watches back off one by one, for up to a minute, so one that is back says nothing of the others.
    try_join_all([CONTROLLER_MANAGER, "kube-scheduler"].map(|name| replace_static_pod(node, name))).await?;
    for worker in cluster.plan.worker_names() {
        let worker = cluster.engine.node(&worker);
        retry(LIMIT, "waiting for kube-proxy to follow", || async {
            let seen =
                reachability::connect(&worker, Path::NodeToApiService, reachability::api_service(cluster)?).await?;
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
    let restartable = restartable.iter().filter(|_| at.cni == Cni::Calico);
    try_join_all(restartable.map(|name| at.replace_daemon_pod(calico::AGENT, name))).await?;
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
