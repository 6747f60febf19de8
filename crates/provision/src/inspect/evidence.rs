//! What is worth keeping of a broken cluster before it is removed. The store bounds and redacts it.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::{
    core::v1::{Event, Pod},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, LogParams},
};
use nodeproof_host::within;
use nodeproof_model::Evidence;
use nodeproof_verify::explained;
use serde_json::json;

use crate::{Node, network::calico};

const PATIENCE: Duration = Duration::from_secs(20);
/// Short, since the kubelet that would serve a log may be the very thing that is broken.
const LOG_PATIENCE: Duration = Duration::from_millis(1500);

const FROM_NODE: [(&str, &str); 4] = [
    (
        "Kubelet journal",
        "journalctl --unit kubelet --unit containerd --lines 200 --no-pager --output short-iso | cut -c -400",
    ),
    (
        "Addresses, routes and sysctls",
        "set -x; ip -brief address; ip route; ip rule; grep . /sys/class/net/*/mtu; ls /etc/cni/net.d /opt/cni/bin
         cat /etc/resolv.conf /etc/environment
         sysctl net.ipv4.ip_forward net.ipv4.conf.all.rp_filter net.bridge.bridge-nf-call-iptables \
             net.netfilter.nf_conntrack_count net.netfilter.nf_conntrack_max",
    ),
    ("Packet rules in iptables", "iptables-save -c"),
    (
        "Packet rules in other tables",
        r#"nft list tables | grep -vE ' (filter|nat|mangle|raw)$' | while read -r table; do nft "list $table"; done"#,
    ),
];

/// What could not be had is said in its place, so collecting never fails.
async fn collect(title: String, work: impl Future<Output = Result<String>>) -> Evidence {
    let text = within(PATIENCE, "waiting", work)
        .await
        .unwrap_or_else(|error| format!("(not available: {})", explained(&error)));
    Evidence { title, text }
}

pub async fn of_node(node: &Node) -> Vec<Evidence> {
    join_all(FROM_NODE.map(async |(title, script)| {
        collect(format!("{title} on {}", node.name), node.run(&["sh", "-c", &format!("exec 2>&1; {script}; true")]))
            .await
    }))
    .await
}

/// What a node printed while it booted. This can be had of a stopped one too.
pub async fn of_console(node: &Node) -> Evidence {
    collect(format!("Console of {}", node.name), crate::cluster::power::console(node)).await
}

pub async fn of_cluster(client: &Client) -> Vec<Evidence> {
    let all = ListParams::default();
    let pods = async {
        let line = |pod: &Pod| {
            let (status, node) =
                (pod.status.clone().unwrap_or_default(), pod.spec.as_ref().and_then(|spec| spec.node_name.clone()));
            let containers = status.container_statuses.unwrap_or_default();
            let restarts: i64 = containers.iter().map(|container| i64::from(container.restart_count)).sum();
            let ready = containers.iter().filter(|container| container.ready).count();
            let [phase, ip, node] =
                [status.phase, status.pod_ip, node].map(|part| part.unwrap_or_else(|| "-".to_owned()));
            format!(
                "{}: {phase}, {ready} of {} ready, {restarts} restarts, {ip} on {node}\n",
                path(pod),
                containers.len()
            )
        };
        Ok(Api::<Pod>::all(client.clone()).list(&all).await?.iter().map(line).collect())
    };
    let warnings = async {
        let line = |event: &Event| {
            let [name, reason, message] = [&event.involved_object.name, &event.reason, &event.message]
                .map(|part| part.as_deref().unwrap_or_default());
            format!("{}/{name} {reason}: {}\n", event.namespace().unwrap_or_default(), message.trim())
        };
        Ok(Api::<Event>::all(client.clone())
            .list(&all.clone().fields("type=Warning"))
            .await?
            .iter()
            .map(line)
            .collect())
    };
    let slices = async {
        let line = |slice: &EndpointSlice| {
            format!("{}: {}\n", path(slice), json!({ "ports": slice.ports, "endpoints": slice.endpoints }))
        };
        Ok(Api::<EndpointSlice>::all(client.clone()).list(&all).await?.iter().map(line).collect())
    };
    let named = String::from;
    let all = tokio::join!(
        collect(named("All pods"), pods),
        collect(named("Warning events"), warnings),
        collect(named("EndpointSlices"), slices)
    );
    <[Evidence; 3]>::from(all).into()
}

/// Calico's view of a node: its annotations, its address blocks, and what its agent has complained of.
pub async fn of_calico(client: &Client, node: &str) -> Evidence {
    collect(format!("Calico on {node}"), async {
        let object = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone()).get(node).await?;
        let annotations = object.annotations().iter().filter(|(key, _)| key.starts_with("projectcalico.org/"));
        let mut text: String = annotations.map(|(key, value)| format!("{key}: {value}\n")).collect();
        let conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        text.extend(conditions.filter(|one| one.type_ == "NetworkUnavailable").map(|one| format!("{}\n", json!(one))));
        for kind in [("IPPool", "ippools"), ("BlockAffinity", "blockaffinities")] {
            let objects = calico::resources(client, kind).list(&ListParams::default()).await?;
            let relevant = objects
                .iter()
                .map(|object| &object.data["spec"])
                .filter(|spec| spec["node"].is_null() || spec["node"] == node);
            text.extend(relevant.map(|spec| format!("{}: {spec}\n", kind.0)));
        }

        let pods = Api::<Pod>::namespaced(client.clone(), "kube-system");
        let there = ListParams::default()
            .labels(&format!("k8s-app={}", calico::AGENT))
            .fields(&format!("spec.nodeName={node}"));
        for pod in pods.list(&there).await? {
            let params =
                LogParams { container: Some(calico::AGENT.to_owned()), tail_lines: Some(500), ..LogParams::default() };
            let log =
                within(LOG_PATIENCE, "waiting for the log", async { Ok(pods.logs(&pod.name_any(), &params).await?) })
                    .await;
            let log = log.unwrap_or_else(|error| format!("(not available: {})", explained(&error)));
            text += &format!("\nWarnings and errors of {}:\n", pod.name_any());
            text.extend(
                log.lines().filter(|line| !line.contains("[INFO]")).take(60).map(|line| format!("{line:.400}\n")),
            );
        }
        Ok(text)
    })
    .await
}

fn path(object: &impl ResourceExt) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any())
}
