//! Packet rules: those of nftables, and of iptables of both kinds.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    /// iptables-nft's rules are among these.
    #[default]
    Nftables,
    /// No trace shows these.
    Legacy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ChainId {
    pub backend: Backend,
    /// As nft spells it.
    pub family: String,
    pub table: String,
    pub name: String,
}

impl ChainId {
    /// The command that is used to change it, if that is not nft.
    pub fn iptables(&self) -> Option<&'static str> {
        let is_its_table = ["filter", "nat", "mangle", "raw", "security"].contains(&self.table.as_str());
        match (self.backend, self.family.as_str()) {
            (Backend::Legacy, "ip6") => Some("ip6tables-legacy"),
            (Backend::Legacy, _) => Some("iptables-legacy"),
            (Backend::Nftables, "ip") if is_its_table => Some("iptables-nft"),
            (Backend::Nftables, "ip6") if is_its_table => Some("ip6tables-nft"),
            _ => None,
        }
    }

    /// The program that writes it, and would write it again.
    pub fn manager(&self) -> Option<&'static str> {
        const PREFIXES: [(&str, &str); 13] = [
            ("KUBE-ROUTER", "kube-router"),
            ("KUBE-", "kube-proxy"),
            ("kube-proxy", "kube-proxy"),
            ("cali-", "Calico"),
            ("calico", "Calico"),
            ("CILIUM", "Cilium"),
            ("FLANNEL", "Flannel"),
            ("ANTREA", "Antrea"),
            ("AWS-", "the VPC CNI"),
            ("kindnet", "kindnet"),
            ("CNI-", "a CNI plugin"),
            // Those for DNS in a node that is a container.
            ("DOCKER_", "Docker"),
            ("nodeproof-", "nodeproof"),
        ];
        let fits = |prefix: &str| self.name.starts_with(prefix) || self.table.starts_with(prefix);
        PREFIXES.iter().find(|(prefix, _)| fits(prefix)).map(|(_, manager)| *manager)
    }
}

impl fmt::Display for ChainId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.iptables().filter(|_| self.backend == Backend::Legacy) {
            Some(command) => write!(f, "{command} table {}, chain {}", self.table, self.name),
            None => write!(f, "table {} {}, chain {}", self.family, self.table, self.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Chain {
    pub id: ChainId,
    /// Of a base chain.
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
    /// How many more it has than those.
    pub left_out: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub name: String,
    pub priority: i32,
    pub is_nat: bool,
    /// Whether its policy is to drop.
    pub drops: bool,
    pub devices: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rule {
    /// In a legacy chain, its number.
    pub handle: u64,
    /// Without its counters. It is iptables' arguments if it begins with a dash, and otherwise in nft's words.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub effects: Vec<Effect>,
}

impl Rule {
    pub fn does(&self, effect: Effect) -> bool {
        self.effects.contains(&effect)
    }
}

/// What a rule does to a packet that it matches. Counting, logging and setting the DSCP do nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Effect {
    /// Or rejects it.
    Drop,
    /// Accepts it or returns, so that the rules after it are not reached.
    Accept,
    /// Hands it to a queue, a proxy or another device.
    Divert,
    Dnat,
    Snat,
    /// Writes to the packet.
    Mangle,
    /// Keeps it from conntrack, or puts it in another zone.
    Untrack,
    /// Gives its connection other timeouts.
    Timeout,
    Mark,
}
