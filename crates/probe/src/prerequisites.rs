//! What the cluster has to report before any probe is worth trying. Only reads.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{Node, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, Observation, Outcome, Path, ProbeError};

use crate::{
    Cni, RuledOut, Seen, pods,
    poll::{Unmet, request, until},
    services,
};

/// The DaemonSets of well-known CNIs, and whether each enforces NetworkPolicy by default.
const KNOWN_CNIS: [(&str, bool); 7] = [
    ("calico-node", true),
    ("canal", true),
    ("cilium", true),
    ("antrea-agent", true),
    ("kindnet", true),
    ("kube-flannel-ds", false),
    ("aws-node", false),
];

/// The DaemonSets to wait for, or why there are none.
pub(crate) struct Daemons {
    pub cni: Seen<String>,
    pub proxy: Seen<String>,
    /// Whether NetworkPolicy can be probed.
    pub policy: Seen<()>,
}

impl Daemons {
    pub async fn find(client: &Client, cni: &Cni) -> Daemons {
        let api = Api::<DaemonSet>::all(client.clone());
        let sets = request("listing DaemonSets", api.list_metadata(&ListParams::default())).await;
        Daemons::among(sets.map(|sets| sets.iter().map(ResourceExt::name_any).collect()), cni)
    }

    fn among(names: Seen<Vec<String>>, cni: &Cni) -> Daemons {
        let skip = |reason: String| Outcome::Skipped { reason };
        let find = |known: &[(&str, bool)], otherwise: &str| {
            let names = names.as_ref().map_err(Outcome::clone)?;
            let found = known.iter().find(|(name, _)| names.iter().any(|present| present == name));
            found.map(|&(name, policy)| (name.to_owned(), policy)).ok_or_else(|| skip(otherwise.to_owned()))
        };
        let proxy = find(&[("kube-proxy", false)], "the cluster has no kube-proxy").map(|(name, _)| name);
        let agent = match cni {
            Cni::Detect => find(&KNOWN_CNIS, "the cluster has no DaemonSet of a CNI that nodeproof knows"),
            Cni::Agent { daemon_set, enforces_policy } => Ok((daemon_set.clone(), *enforces_policy)),
            Cni::Agentless { name } => {
                let policy = Err(skip(format!("{name} does not enforce NetworkPolicy")));
                return Daemons { cni: Err(skip(format!("{name} has no agent"))), proxy, policy };
            }
        };
        let policy = agent.clone().and_then(|(name, enforces)| {
            enforces.then_some(()).ok_or_else(|| skip(format!("{name} does not enforce NetworkPolicy")))
        });
        Daemons { cni: agent.map(|(name, _)| name), proxy, policy }
    }
}

pub(crate) async fn node_ready(client: &Client, name: &str, limit: Duration, ruled_out: &RuledOut) -> Seen {
    let api = Api::<Node>::all(client.clone());
    let polled = until(limit, "reading the node", || async {
        let node = api.get_opt(name).await?.ok_or_else(|| ErrorKind::NotFound.error("the node has not registered"))?;
        is_ready(&node).map_err(|error| ruled_out.settle(name, error))
    });
    Ok(vec![polled.await?.observe(Path::NodeCondition, name, |()| "Ready".to_owned())])
}

pub(crate) fn is_ready(node: &Node) -> Result<(), ProbeError> {
    match ready_condition(node) {
        Some(ready) if ready.status == "True" => Ok(()),
        Some(ready) => {
            let why = ready.message.as_deref().unwrap_or_default();
            Err(ErrorKind::NotReady.error(format!("Ready is {}: {why}", ready.status)))
        }
        None => Err(ErrorKind::NotReady.error("the node reports no Ready condition")),
    }
}

pub(crate) fn ready_condition(node: &Node) -> Option<&k8s_openapi::api::core::v1::NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

/// The pods of every DaemonSet on a node.
pub(crate) async fn daemon_pods(client: &Client, node: &str) -> kube::Result<Vec<Pod>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let mut pods = Api::<Pod>::all(client.clone()).list(&on_node).await?.items;
    pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
    pods.retain(|pod| pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet"));
    Ok(pods)
}

pub(crate) async fn daemon_ready(
    client: &Client,
    daemon_set: &str,
    node: &str,
    limit: Duration,
    ruled_out: &RuledOut,
) -> Seen {
    let polled = until(limit, "listing the node's pods", || async {
        let pods = daemon_pods(client, node).await?;
        let pod = pods.iter().find(|pod| pod.owner_references().iter().any(|owner| owner.name == daemon_set));
        let pod = pod.ok_or_else(|| ErrorKind::NotFound.error(format!("{daemon_set} has no pod on the node")))?;
        pods::is_ready(pod).map_err(|unmet| ruled_out.settle(node, unmet))?;
        Ok(format!("{} is ready", pod.name_any()))
    });
    Ok(vec![polled.await?.observe(Path::DaemonPod, daemon_set, String::clone)])
}

pub(crate) async fn dns_ready(client: &Client, limit: Duration) -> Seen {
    let polled = until(limit, "reading the DNS Service", || async {
        match services::cluster_dns(client).await {
            Err(Unmet::Pending(error)) => Err(match hopeless_dns(client).await? {
                Some(why) => Unmet::Final(error.kind.error(format!("{}: {why}", error.message))),
                None => Unmet::Pending(error),
            }),
            outcome => outcome,
        }
    });
    let polled = polled.await?;
    Ok(vec![polled.observe(Path::DnsEndpoints, services::DNS_SERVICE, |dns| {
        nodeproof_model::text::count(dns.endpoints.len(), "ready endpoint")
    })])
}

/// Why no DNS pod is going to become ready, if that is plain.
async fn hopeless_dns(client: &Client) -> kube::Result<Option<String>> {
    let of_dns = ListParams::default().labels(services::DNS_LABEL);
    let deployments = Api::<Deployment>::namespaced(client.clone(), "kube-system").list(&of_dns).await?.items;
    let is_off = |deployment: &Deployment| deployment.spec.as_ref().and_then(|spec| spec.replicas) == Some(0);
    if !deployments.is_empty() && deployments.iter().all(is_off) {
        return Ok(Some("its Deployment is scaled to zero".to_owned()));
    }
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system").list(&of_dns).await?.items;
    Ok(pods.first().filter(|_| pods.iter().all(pods::keeps_crashing)).map(pods::state))
}

/// A cluster may rightly have no default class, so its absence is a skip and is not waited out.
pub(crate) async fn default_class(client: &Client) -> Seen {
    let api = Api::<StorageClass>::all(client.clone());
    let classes = request("listing StorageClasses", api.list(&ListParams::default())).await?;
    let is_default = |class: &&StorageClass| {
        class.annotations().get("storageclass.kubernetes.io/is-default-class").is_some_and(|value| value == "true")
    };
    // Of several defaults, Kubernetes takes the newest.
    let class = classes.iter().filter(is_default).max_by_key(|class| class.creation_timestamp());
    let class = class.ok_or(Outcome::Skipped { reason: "the cluster has no default StorageClass".to_owned() })?;
    Ok(vec![Observation::new(Path::DefaultClass, class.name_any(), Ok(format!("provisioner {}", class.provisioner)))])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn among(names: &[&str], cni: Cni) -> Daemons {
        Daemons::among(Ok(names.iter().map(|name| name.to_string()).collect()), &cni)
    }

    #[test]
    fn a_promised_agent_is_awaited_even_when_it_is_missing() {
        let daemons = among(&[], Cni::Agent { daemon_set: "calico-node".into(), enforces_policy: true });
        assert_eq!((daemons.cni, daemons.policy), (Ok("calico-node".into()), Ok(())));
        assert!(matches!(daemons.proxy, Err(Outcome::Skipped { .. })));
    }

    #[test]
    fn policy_is_skipped_where_the_detected_cni_has_none() {
        let daemons = among(&["kube-proxy", "kube-flannel-ds"], Cni::Detect);
        assert_eq!(daemons.cni, Ok("kube-flannel-ds".into()));
        let reason = "kube-flannel-ds does not enforce NetworkPolicy".into();
        assert_eq!(daemons.policy, Err(Outcome::Skipped { reason }));
    }

    #[test]
    fn not_knowing_is_never_a_skip() {
        let daemons = Daemons::among(Err(crate::harness("listing", "forbidden")), &Cni::Detect);
        assert!(matches!((daemons.proxy, daemons.policy), (Err(Outcome::Error { .. }), Err(Outcome::Error { .. }))));
    }
}
