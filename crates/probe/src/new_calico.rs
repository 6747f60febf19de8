//! Tells when a new calico-node's plugin can set pods up, which is seconds before Felix has its pod turn ready.

use k8s_openapi::api::core::v1::{ContainerStatus, Node, Pod};
use kube::ResourceExt;
use nodeproof_model::ErrorKind;

use crate::{by_node::ByNode, cluster::Cluster, daemons::Daemon, pods};

pub(crate) struct NewCalico<'a> {
    cluster: &'a Cluster,
    daemon: &'a Daemon,
    pods: ByNode<Pod>,
}

impl<'a> NewCalico<'a> {
    pub fn of(cluster: &'a Cluster) -> Option<Self> {
        let daemon = cluster.daemons.cni.as_ref().ok().filter(|daemon| daemon.name == "calico-node")?;
        Some(NewCalico { cluster, daemon, pods: daemon.pods(&cluster.client, &cluster.options) })
    }

    /// Never ends where that is not seen.
    pub async fn sets_pods_up_on(&self, name: &str) {
        let (nodes, pods) = (self.cluster.nodes.of(name), self.pods.of(name));
        let polled = nodes.until(self.cluster.time_left(), "reading the node", || async {
            let (node, pods) = (nodes.created(name).await?, pods.get(name).await?.unwrap_or_default());
            let is_new = pods.iter().any(|pod| self.daemon.owns(pod) && is_starting(pod));
            match is_new && node.is_some_and(|node| has_tunnel_address(&node)) {
                true => Ok(()),
                false => Err(ErrorKind::NotReady.error("calico-node has not just started").into()),
            }
        });
        if !polled.await.is_ok_and(|polled| polled.end.is_ok()) {
            std::future::pending().await
        }
    }
}

/// calico-node takes that from a pool once it has written all that its plugin reads. A pod that came any sooner could
/// cost the kubelet's ten seconds of back-off.
fn has_tunnel_address(node: &Node) -> bool {
    node.annotations().keys().any(|key| key.starts_with("projectcalico.org/") && key.ends_with("TunnelAddr"))
}

/// Whether it has neither been ready nor crashed yet.
fn is_starting(pod: &Pod) -> bool {
    let unready = pods::condition(pod, "Ready").filter(|ready| ready.status == "False");
    let Some(since) = unready.and_then(|it| it.last_transition_time.as_ref()) else { return false };
    let is_new = |container: &ContainerStatus| {
        let started = container.state.as_ref().and_then(|state| state.running.as_ref()?.started_at.as_ref());
        container.restart_count == 0 && started.is_none_or(|started| started >= since)
    };
    pod.metadata.deletion_timestamp.is_none() && pods::containers(pod).all(is_new)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_pod_that_has_been_ready_or_has_crashed_is_not_starting() {
        let at = |second: u8| format!("2026-01-01T00:00:0{second}Z");
        let (running, waiting) = (json!({ "running": { "startedAt": at(5) } }), json!({ "waiting": {} }));
        let starting = |(ready, since), restarts: u8, state: &Value| {
            let status = json!({
                "conditions": [{ "type": "Ready", "status": ready, "lastTransitionTime": at(since) }],
                "initContainerStatuses": [{ "state": { "terminated": { "exitCode": 0 } } }],
                "containerStatuses": [{ "restartCount": restarts, "state": state }],
            });
            is_starting(&serde_json::from_value(json!({ "status": status })).unwrap())
        };
        assert!(starting(("False", 1), 0, &waiting));
        assert!(starting(("False", 1), 0, &running) && starting(("False", 5), 0, &running));
        assert!(!starting(("False", 9), 0, &running) && !starting(("True", 5), 0, &running));
        assert!(!starting(("False", 1), 1, &running) && !starting(("False", 1), 1, &waiting));
    }

    #[test]
    fn only_a_tunnel_address_shows_that_the_plugin_is_set_up() {
        let has = |key: &str| {
            let annotations = json!({ format!("projectcalico.org/{key}"): "10.0.0.1" });
            has_tunnel_address(&serde_json::from_value(json!({ "metadata": { "annotations": annotations } })).unwrap())
        };
        assert_eq!(["IPv4Address", "IPv4VXLANTunnelAddr", "IPv6VXLANTunnelAddr"].map(has), [false, true, true]);
    }
}
