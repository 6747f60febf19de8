//! The DaemonSets that pods on a node depend on: the CNI's agent, and kube-proxy.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        apps::v1::DaemonSet,
        core::v1::{Node, Pod},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, Outcome, Path, Probe};

use crate::{Cni, Options, Seen, by_node::ByNode, cache::Cache, csi, notices::Notices, pods, poll::read, skip};

/// The DaemonSets of well-known CNIs, and whether each enforces NetworkPolicy by default.
const KNOWN_CNIS: [(&str, bool); 12] = [
    ("calico-node", true),
    ("canal", true),
    ("rke2-canal", true),
    ("cilium", true),
    ("anetd", true),
    ("ovnkube-node", true),
    ("antrea-agent", true),
    ("kube-router", false),
    ("weave-net", true),
    ("kindnet", true),
    ("kube-flannel-ds", false),
    ("aws-node", false),
];
/// kindnet's tags are dates, and it has enforced policies since this one.
const KINDNET_WITH_POLICY: &str = "v20240813";
/// By this age, a node has been counted by every DaemonSet that is meant for it.
const COUNTED: SignedDuration = SignedDuration::from_secs(30);

impl Cni {
    /// The CNI whose agent is this DaemonSet. NetworkPolicy is expected of it only if it is known to enforce that.
    pub fn of(daemon_set: &str) -> Cni {
        let enforces_policy = KNOWN_CNIS.contains(&(daemon_set, true));
        Cni::Agent { daemon_set: daemon_set.to_owned(), enforces_policy }
    }
}

pub(crate) struct Daemon {
    pub name: String,
    /// A promised one may not exist yet.
    set: Option<DaemonSet>,
}

/// The DaemonSets to wait for, or why there are none.
pub(crate) struct Daemons {
    pub cni: Seen<Daemon>,
    pub proxy: Seen<Daemon>,
    /// Whether NetworkPolicy is to be tried, and how likely it is to be enforced.
    pub policy: Seen<Enforcement>,
    /// Those that register a CSI driver with the kubelet.
    pub csi: Vec<DaemonSet>,
}

/// What is known before trying. It only sets how long a node may take to begin, and what none's doing so means.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Enforcement {
    Required,
    Likely,
    Unknown,
}

impl Daemons {
    pub async fn find(client: &Client, options: &Options) -> Daemons {
        let (api, all) = (Api::<DaemonSet>::all(client.clone()), ListParams::default());
        let sets = match options.skipped(Probe::CniReady).and(options.skipped(Probe::ProxyReady)) {
            Some(skipped) => Err(skipped),
            None => read("listing DaemonSets", || api.list(&all)).await.map(|sets| sets.items),
        };
        Daemons::among(sets, &options.cni)
    }

    fn among(sets: Seen<Vec<DaemonSet>>, cni: &Cni) -> Daemons {
        let named = |name: &str| {
            let sets = sets.as_ref().map_err(Outcome::clone)?;
            let set = sets.iter().find(|set| set.metadata.name.as_deref() == Some(name)).cloned();
            Seen::Ok(Daemon { name: name.to_owned(), set })
        };
        let find = |known: &[(&str, bool)], otherwise: &str| {
            for (name, policy) in known {
                let daemon = named(name)?;
                // Managed clusters carry DaemonSets that are meant for no node.
                if daemon.set.as_ref().is_some_and(|set| scheduled(set).is_none_or(|(wanted, _)| wanted > 0)) {
                    return Ok((daemon, *policy));
                }
            }
            Err(skip(otherwise))
        };
        let proxy = find(&[("kube-proxy", false)], "the cluster has no kube-proxy").map(|(daemon, _)| daemon);
        let csi = sets.iter().flatten().filter(|set| csi::is_node_plugin(set)).cloned().collect();
        let agent = match cni {
            Cni::Named { daemon_set } => {
                named(daemon_set).map(|daemon| (daemon, KNOWN_CNIS.contains(&(daemon_set, true))))
            }
            Cni::Detect => find(&KNOWN_CNIS, "the cluster has no DaemonSet of a CNI that nodeproof knows"),
            Cni::Agent { daemon_set, enforces_policy } => named(daemon_set).map(|daemon| (daemon, *enforces_policy)),
            Cni::Agentless { name } => {
                let policy = Err(skip(format!("{name} does not enforce NetworkPolicy")));
                return Daemons { cni: Err(skip(format!("{name} has no agent"))), proxy, policy, csi };
            }
        };
        let policy = match (cni, &agent) {
            (Cni::Agent { enforces_policy: true, .. }, _) => Ok(Enforcement::Required),
            (Cni::Agent { daemon_set, .. }, _) => {
                Err(skip(format!("{daemon_set} is not known to enforce NetworkPolicy")))
            }
            (_, Ok((daemon, true))) if !daemon.is_early_kindnet() => Ok(Enforcement::Likely),
            _ => Ok(Enforcement::Unknown),
        };
        Daemons { cni: agent.map(|(daemon, _)| daemon), proxy, policy, csi }
    }
}

/// How many nodes a DaemonSet is meant for and how many have its pod, if its controller has seen it as it is.
fn scheduled(set: &DaemonSet) -> Option<(i32, i32)> {
    let status = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation)?;
    Some((status.desired_number_scheduled, status.current_number_scheduled))
}

impl Daemon {
    fn is_early_kindnet(&self) -> bool {
        let pod = self.set.as_ref().and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
        let images = pod.into_iter().flat_map(|pod| &pod.containers).filter_map(|one| one.image.as_deref());
        let mut tags = images.filter_map(|image| Some(image.split_once("/kindnetd:")?.1));
        tags.any(|tag| tag.starts_with("v20") && tag < KINDNET_WITH_POLICY)
    }

    /// Its pods, by node.
    pub fn pods(&self, client: &Client, options: &Options) -> ByNode<Pod> {
        let labels = self.set.as_ref().and_then(|set| set.spec.as_ref()?.selector.match_labels.as_ref());
        let selector: Vec<String> = labels.into_iter().flatten().map(|(key, value)| format!("{key}={value}")).collect();
        let node = |pod: &Pod| pod.spec.as_ref().and_then(|spec| spec.node_name.clone()).unwrap_or_default();
        ByNode::new(Api::all(client.clone()), &selector.join(","), ("spec.nodeName", node), options)
    }

    /// Whether it is plain that a node without its pod is not meant to have one.
    fn leaves_out(&self, node: &Node) -> bool {
        let Some(set) = &self.set else { return false };
        let selector = set.spec.as_ref().and_then(|spec| spec.template.spec.as_ref()?.node_selector.as_ref());
        let is_old = node.creation_timestamp().is_some_and(|time| Timestamp::now().duration_since(time.0) > COUNTED);
        selector.into_iter().flatten().any(|(key, value)| node.labels().get(key) != Some(value))
            || is_old && scheduled(set).is_some_and(|(wanted, placed)| wanted == placed)
    }

    pub fn owns(&self, pod: &Pod) -> bool {
        pod.owner_references().iter().any(|owner| owner.name == self.name)
    }

    /// Waits until its pod on the node is ready.
    pub async fn ready(
        &self,
        pods: &Cache<Pod>,
        node: Arc<Node>,
        limit: Duration,
        options: &Options,
        notices: &Notices,
    ) -> Seen {
        let (name, on) = (&self.name, node.name_any());
        let is_owned = |pod: &Arc<Pod>| self.owns(pod);
        let is_its = |pod: &Arc<Pod>| pod.metadata.deletion_timestamp.is_none() && is_owned(pod);
        let polled = pods.until(limit, "listing the node's pods", || async {
            let there = pods.get(&on).await?;
            // Other pods may have the same labels. If none is left, its own has just gone.
            let never_had_one = there.as_ref().is_none_or(|all| !all.is_empty() && !all.iter().any(is_owned));
            if never_had_one && !options.promised && self.leaves_out(&node) {
                return Ok(None);
            }
            notices.awaits(&on, &format!("the pod of {name}"));
            let pod = there.into_iter().flatten().find(is_its);
            let pod = pod.ok_or_else(|| ErrorKind::NotFound.error(format!("{name} has no pod on the node")))?;
            pods::is_ready(&pod).map_err(|unmet| options.ruled_out.settle(&on, unmet))?;
            Ok(Some(format!("{} is ready", pod.name_any())))
        });
        match polled.await? {
            polled if polled.end == Ok(None) => Err(skip(format!("{name} is not meant to run on this node"))),
            polled => Ok(vec![polled.observe(Path::DaemonPod, name, |answer| answer.clone().unwrap_or_default())]),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each is given by its name, the number of nodes that it is meant for, and its image.
    fn among(sets: &[(&str, i32, &str)], cni: Cni) -> Daemons {
        let set = |&(name, nodes, image): &(&str, i32, &str)| {
            let pod = json!({ "spec": { "containers": [{ "image": image }] } });
            let status = json!({ "desiredNumberScheduled": nodes });
            let set = json!({ "metadata": { "name": name }, "spec": { "template": pod }, "status": status });
            serde_json::from_value(set).unwrap()
        };
        Daemons::among(Ok(sets.iter().map(set).collect()), &cni)
    }

    #[test]
    fn a_promised_agent_is_awaited_even_when_it_is_missing() {
        let daemons = among(&[], Cni::of("calico-node"));
        assert_eq!((daemons.cni.unwrap().name.as_str(), daemons.policy), ("calico-node", Ok(Enforcement::Required)));
        assert!(matches!(daemons.proxy, Err(Outcome::Skipped { .. })));
    }

    #[test]
    fn a_cni_s_name_does_not_decide_whether_policy_is_tried() {
        let daemons = among(&[("calico-node", 0, ""), ("kube-proxy", 0, ""), ("kube-flannel-ds", 3, "")], Cni::Detect);
        assert_eq!(daemons.cni.unwrap().name, "kube-flannel-ds");
        assert_eq!(daemons.policy, Ok(Enforcement::Unknown));
        assert!(matches!(daemons.proxy, Err(Outcome::Skipped { .. })), "it is meant for no node");

        let kindnet = |tag| {
            among(&[("kindnet", 1, &format!("kindest/kindnetd:{tag}"))], Cni::Detect).policy == Ok(Enforcement::Likely)
        };
        assert_eq!(["v20240202-8f1494ea", "v20240813-c6f155d6", "v1.8.2"].map(kindnet), [false, true, true]);
    }

    #[test]
    fn not_knowing_is_never_a_skip() {
        let daemons = Daemons::among(Err(crate::harness("listing", "forbidden")), &Cni::Detect);
        assert!(matches!((daemons.proxy, daemons.policy), (Err(Outcome::Error { .. }), Ok(Enforcement::Unknown))));
    }
}
