//! A node's state as entries that are the same on nodes which are alike: its own name and addresses are taken out.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use nodeproof_node::{Chain, LOCAL_TABLE, Role, Route, Rule, State};
use serde::Serialize;

use super::settings::{self, Setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Part {
    FirewallRule,
    Route,
    PolicyRule,
    IpsecPolicy,
    Neighbour,
    Link,
    Qdisc,
    TcFilter,
    Sysctl,
    CniConfig,
    CniPlugin,
    KubeletSetting,
    RuntimeSetting,
    Resolver,
    Process,
    CgroupLimit,
    Mount,
}

impl Part {
    /// What a state calls it where it could not be read.
    pub(super) fn sources(self) -> &'static [&'static str] {
        match self {
            Part::FirewallRule => &["nftables", "legacy iptables"],
            Part::Route => &["routes"],
            Part::PolicyRule => &["policyRules"],
            Part::IpsecPolicy => &["ipsecPolicies"],
            Part::Neighbour => &["neighbours"],
            Part::Link => &["links"],
            Part::Qdisc => &["qdiscs"],
            Part::TcFilter => &["filters"],
            Part::Sysctl => &["sysctls"],
            Part::Mount => &["mounts"],
            Part::KubeletSetting => &[],
            _ => &["processes"],
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// What is compared.
    pub value: String,
    /// As it is on the node.
    pub shown: String,
    pub setting: Option<Setting>,
}

pub(super) type Entries = BTreeMap<(Part, String), Entry>;

/// The key of the entry that says which of the CNI's files the runtime uses.
pub(super) const FILE_IN_USE: &str = "(file in use)";
/// They count what the node is doing, or follow from its size.
const VOLATILE: [&str; 7] = [
    "nf_conntrack_count",
    "nf_conntrack_buckets",
    "tcp_mem",
    "udp_mem",
    "max_orphans",
    "max_tw_buckets",
    "ehash_entries",
];

#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    pub name: &'a str,
    pub state: &'a State,
}

impl Node<'_> {
    /// With its own name, addresses and pod ranges made like any other node's.
    pub fn normal(&self, text: &str) -> String {
        let is_part = |c: char| c.is_ascii_alphanumeric() || ".-/".contains(c) || c == ':' && text.contains("::");
        let word = |piece: &str| {
            let word = piece.trim_end_matches(|c| !is_part(c));
            let is_own = |address: IpAddr| !address.is_loopback() && self.state.link_at(address).is_some();
            let has_own = |range: &IpNet| self.state.routes.iter().any(|route| self.is_of_own_pods(route, range));
            let normal = match (word.parse::<IpAddr>(), word.parse::<IpNet>()) {
                _ if word == self.name => "<node>".to_owned(),
                _ if self.state.link(word).is_some_and(|link| link.is_a_pod_s()) => "<pod>".to_owned(),
                (Ok(address), _) if is_own(address) => "<address>".to_owned(),
                (_, Ok(range)) if is_own(range.addr()) || has_own(&range) => format!("<range>/{}", range.prefix_len()),
                _ => word.to_owned(),
            };
            normal + &piece[word.len()..]
        };
        text.split_inclusive(|c| !is_part(c)).map(word).collect()
    }

    /// Whether a route shows that a narrow range is that of this node's pods.
    fn is_of_own_pods(&self, route: &Route, range: &IpNet) -> bool {
        let is_direct = route.via.is_none() && route.table != LOCAL_TABLE && !route.refuses();
        is_direct
            && range.contains(&route.to)
            && self.state.routes.iter().all(|it| it.via.is_none() || !range.contains(&it.to))
    }

    pub fn device(&self, name: &str) -> String {
        if self.state.link(name).is_some_and(|link| link.is_a_pod_s()) { "<pod>" } else { name }.to_owned()
    }

    /// What routes of one purpose have in common, whichever node they lead to.
    pub fn shape(&self, route: &Route) -> String {
        let device = route.device.as_deref().filter(|_| !route.refuses()).map(|name| self.device(name));
        let Route { kind, to, table, protocol, metric, mtu, .. } = route;
        let form = (to.addr().is_ipv4(), to.prefix_len(), route.via.is_some());
        format!("{:?}", (kind, form, device, table, protocol, metric, mtu))
    }

    pub fn entries(&self) -> Entries {
        let (state, mut all) = (self.state, Entries::new());
        let mut add = |part, key: String, value: String, shown: String| {
            all.insert((part, key), Entry { value, shown, setting: None });
        };
        for chain in &state.chains {
            let id = &chain.id;
            for rule in chain.rules.iter().filter(|rule| !is_managed(chain, rule)) {
                let key = format!("{id}: {}", self.normal(&rule.text));
                add(Part::FirewallRule, key, String::new(), format!("{id}, handle {}: {}", rule.handle, rule.text));
            }
            if chain.hook.as_ref().is_some_and(|hook| hook.drops) {
                add(Part::FirewallRule, id.to_string(), String::new(), format!("{id}: policy drop"));
            }
        }
        let is_a_pod_s = |device: &str| self.device(device) != device;
        let is_plain = |it: &&Route| it.table != LOCAL_TABLE && !it.device.as_deref().is_some_and(is_a_pod_s);
        for route in state.routes.iter().filter(is_plain) {
            add(Part::Route, self.shape(route), String::new(), route.to_string());
        }
        let mut list = |part, shown: String| add(part, self.normal(&shown), String::new(), shown);
        state.policy_rules.iter().for_each(|it| list(Part::PolicyRule, it.to_string()));
        state.ipsec_policies.iter().for_each(|it| list(Part::IpsecPolicy, it.to_string()));
        state.qdiscs.iter().filter(|it| !is_a_pod_s(&it.device)).for_each(|it| list(Part::Qdisc, it.to_string()));
        state.filters.iter().filter(|it| !is_a_pod_s(&it.device)).for_each(|it| list(Part::TcFilter, it.to_string()));
        for it in state.neighbours.iter().filter(|it| it.state == "permanent" && !is_a_pod_s(&it.device)) {
            add(Part::Neighbour, format!("{} {}", it.device, it.is_forwarding), String::new(), it.to_string());
        }
        let mut pair = |part, key: &str, shown: String| add(part, key.to_owned(), self.normal(&shown), shown);
        state.links.iter().filter(|it| !it.is_a_pod_s()).for_each(|it| pair(Part::Link, &it.name, it.to_string()));
        for (key, value) in state.sysctls.iter().filter(|(key, _)| VOLATILE.iter().all(|end| !key.ends_with(end))) {
            pair(Part::Sysctl, key, format!("{} = {value}", sysctl_name(key)));
        }
        state.cgroups.iter().for_each(|(path, value)| pair(Part::CgroupLimit, path, format!("{path} = {value}")));
        state.plugins.iter().for_each(|it| pair(Part::CniPlugin, &it.path, format!("{}: {it}", it.path)));
        state.mounts.iter().for_each(|it| pair(Part::Mount, &it.path, it.to_string()));
        for it in &state.processes {
            let how = match (it.is_stopped, &it.frozen_by) {
                (true, _) => "is stopped",
                (_, Some(_)) => "is frozen",
                _ => "runs",
            };
            let cpu = it.cpu.as_ref().map(|(share, _)| format!(", on at most {share} of a core")).unwrap_or_default();
            pair(Part::Process, &it.name, format!("{} {how}{cpu}", it.name));
            for (limit, value) in &it.limits {
                pair(Part::Process, &format!("{} {limit}", it.name), format!("{}: max {limit} {value}", it.name));
            }
        }
        for it in &state.health {
            pair(
                Part::Process,
                &it.at,
                format!("{} at {}: {}", it.component, it.at, it.error.as_deref().unwrap_or("answers")),
            );
        }
        all.extend(self.settings());
        all
    }

    fn settings(&self) -> Entries {
        let in_use = self.state.files.iter().find(|file| file.role == Role::Cni);
        let files = self.state.files.iter().filter(|file| file.role != Role::Cni || Some(*file) == in_use);
        let mut all = Entries::from_iter(in_use.map(|file| {
            let entry =
                Entry { value: file.path.clone(), shown: format!("the runtime uses {}", file.path), setting: None };
            ((Part::CniConfig, FILE_IN_USE.to_owned()), entry)
        }));
        for (key, setting) in files.flat_map(settings::of) {
            let part = match setting.role {
                Role::Cni | Role::CniCredentials => Part::CniConfig,
                Role::Kubelet | Role::KubeletFlags | Role::KubeletUnit => Part::KubeletSetting,
                Role::Runtime | Role::RuntimeUnit => Part::RuntimeSetting,
                Role::Resolver | Role::Hosts => Part::Resolver,
            };
            // Each node has a range of its own, even one that has no pod yet.
            let range = setting.value.parse::<IpNet>().ok().filter(|_| ["subnet", "podCIDR"].contains(&&*setting.name));
            let value = range.map_or_else(|| self.normal(&setting.value), |it| format!("<range>/{}", it.prefix_len()));
            let shown = format!("{}: {key} = {}", setting.place(), setting.value);
            all.insert((part, self.normal(&key)), Entry { value, shown, setting: Some(setting) });
        }
        all
    }
}

/// Whether the program that manages a chain has written this rule. They comment those that differ between nodes.
pub(super) fn is_managed(chain: &Chain, rule: &Rule) -> bool {
    let is_calico_s =
        rule.comment.as_deref().is_some_and(|it| it.starts_with("cali:")) || rule.text.contains("\"cali:");
    let is_shared = chain.id.name.starts_with("KUBE-") || chain.id.name.starts_with("cali-");
    let is_for_one_thing = ["-SEP-", "-SVC-", "-EXT-", "-SVL-"].iter().any(|part| chain.id.name.contains(part));
    let could_be_added = is_shared && !is_for_one_thing && rule.comment.is_none() && chain.id.table != "nat";
    is_calico_s || chain.id.manager().is_some() && !could_be_added
}

/// As `sysctl` takes it.
pub(super) fn sysctl_name(key: &str) -> String {
    key.chars()
        .map(|c| {
            if c == '/' {
                '.'
            } else if c == '.' {
                '/'
            } else {
                c
            }
        })
        .collect()
}
