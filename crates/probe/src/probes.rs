//! The probes, one to a file, and the permissions that they take together.

mod api;
mod cni_ready;
mod dns;
mod dns_ready;
pub(crate) mod kubelet;
mod node_ready;
mod pod_network;
mod policy;
mod proxy_ready;
pub(crate) mod scheduler;
pub(crate) mod service;
mod storage;
mod storage_class;

use std::sync::LazyLock;

use crate::{
    Permission,
    declaration::{Declaration, Probe, Rule, Scope},
};

/// In the order of display, prerequisites first.
pub static ALL: &[Declaration] = &[
    node_ready::PROBE,
    cni_ready::PROBE,
    proxy_ready::PROBE,
    dns_ready::PROBE,
    storage_class::PROBE,
    scheduler::PROBE,
    api::PROBE,
    dns::PROBE,
    pod_network::PROBE,
    service::PROBE,
    storage::PROBE,
    kubelet::PROBE,
    policy::PROBE,
];

const OF_EVERY_ROUND: [Rule; 7] = [
    (&["list", "watch"], "", "nodes", Scope::Cluster),
    (&["create", "delete"], "", "namespaces", Scope::Cluster),
    (&["create"], "", "serviceaccounts", Scope::Own),
    (&["create", "list", "watch", "delete", "deletecollection"], "", "pods", Scope::Own),
    (&["list"], "", "events", Scope::Own),
    (&["create"], "", "services", Scope::Own),
    (&["list", "watch"], "discovery.k8s.io", "endpointslices", Scope::Own),
];

impl Permission {
    /// All that a round should have. It does without the few others that it can use, which only add to a diagnosis.
    ///
    /// Without `watch` it lists again and again. Without `list persistentvolumes` its claim may take a ready-made volume.
    pub fn all() -> impl Iterator<Item = Permission> {
        static RULES: LazyLock<Vec<(Rule, Vec<Probe>)>> = LazyLock::new(|| {
            let mut rules = Vec::from(OF_EVERY_ROUND.map(|rule| (rule, Vec::new())));
            for rule in ALL.iter().flat_map(|declared| declared.permissions) {
                let probes = ALL.iter().filter(|declared| declared.permissions.contains(rule)).map(|it| it.probe);
                rules.extend(rules.iter().all(|(known, _)| known != rule).then(|| (*rule, probes.collect())));
            }
            rules
        });
        RULES.iter().flat_map(|&((verbs, group, resource, scope), ref probes)| {
            verbs.iter().map(move |verb| Permission { verb, group, resource, probes, scope })
        })
    }
}
