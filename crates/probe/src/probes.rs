//! The probes, one to a file, and the permissions that they take together.

mod api;
mod cni_ready;
mod deletion;
mod dns;
mod dns_ready;
mod egress;
mod endpoint_removal;
mod hairpin;
mod host_network;
mod host_port;
pub(crate) mod kubelet;
mod limits;
mod node_ready;
pub(crate) mod pod_network;
mod policy;
mod port_forward;
mod proxy_ready;
mod readiness;
pub(crate) mod scheduler;
pub(crate) mod service;
mod soak;
mod source_address;
mod storage;
mod storage_class;
mod throughput;
mod volume_updates;
mod volumes;
mod webhook;

use std::sync::LazyLock;

use crate::{
    Permission,
    declaration::{Declaration, Probe, Rule, Scope},
    namespace::ProbeNamespace,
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
    throughput::PROBE,
    hairpin::PROBE,
    source_address::PROBE,
    endpoint_removal::PROBE,
    host_network::PROBE,
    host_port::PROBE,
    webhook::PROBE,
    port_forward::PROBE,
    egress::PROBE,
    readiness::PROBE,
    volumes::PROBE,
    limits::PROBE,
    deletion::PROBE,
    soak::PROBE,
    volume_updates::PROBE,
];

/// Those that are going to run in a round.
pub(crate) fn due(namespace: &ProbeNamespace) -> impl Iterator<Item = &'static Declaration> {
    let (options, cluster) = (&namespace.options, &namespace.cluster);
    let chosen = ALL.iter().filter(|it| options.wants(it.probe) && options.skipped(it.probe).is_none());
    chosen.filter(|it| (it.applies)(cluster).is_ok())
}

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
        static RULES: LazyLock<Rules> = LazyLock::new(|| gather(&OF_EVERY_ROUND, |declared| declared.permissions));
        each(&RULES)
    }

    /// The same for a round in an [existing namespace](crate::Options::existing_namespace).
    pub fn in_existing_namespace() -> impl Iterator<Item = Permission> {
        let account = Permission::local("delete", "", "serviceaccounts");
        Permission::all().filter(|it| it.resource != "namespaces").chain([account])
    }

    /// Those that are not among [`Permission::all`], and without which a round only skips their probes.
    pub fn optional() -> impl Iterator<Item = Permission> {
        static RULES: LazyLock<Rules> = LazyLock::new(|| gather(&[], |declared| declared.optional));
        each(&RULES)
    }
}

/// Each with the probes that take it.
type Rules = Vec<(Rule, Vec<Probe>)>;

fn gather(of_all: &[Rule], of: fn(&Declaration) -> &'static [Rule]) -> Rules {
    let mut rules: Rules = of_all.iter().map(|rule| (*rule, Vec::new())).collect();
    for rule in ALL.iter().flat_map(of) {
        let probes = ALL.iter().filter(|declared| of(declared).contains(rule)).map(|it| it.probe);
        rules.extend(rules.iter().all(|(known, _)| known != rule).then(|| (*rule, probes.collect())));
    }
    rules
}

fn each(rules: &'static Rules) -> impl Iterator<Item = Permission> {
    rules.iter().flat_map(|&((verbs, group, resource, scope), ref probes)| {
        verbs.iter().map(move |verb| Permission { verb, group, resource, probes, scope })
    })
}
