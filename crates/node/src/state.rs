//! All that the agent reads of a node.

use std::{collections::BTreeMap, fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::{Chain, ChainId, Filter, IpsecPolicy, Link, Neighbour, PolicyRule, Qdisc, Route};

/// Each list is bounded. What is cut or missing is in `unread`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    pub chains: Vec<Chain>,
    /// Of every table.
    pub routes: Vec<Route>,
    pub policy_rules: Vec<PolicyRule>,
    pub ipsec_policies: Vec<IpsecPolicy>,
    pub neighbours: Vec<Neighbour>,
    pub links: Vec<Link>,
    pub qdiscs: Vec<Qdisc>,
    pub filters: Vec<Filter>,
    /// Those under `net.`, with slashes, since a link's name may have dots.
    pub sysctls: BTreeMap<String, String>,
    pub conntrack: Option<Conntrack>,
    /// The kernel's counters of dropped packets that are not zero.
    pub drops: BTreeMap<String, u64>,
    /// Redacted. Those of one role are in the order in which they are read.
    pub files: Vec<File>,
    pub plugins: Vec<Plugin>,
    /// The components' own.
    pub processes: Vec<Process>,
    pub health: Vec<Health>,
    /// The limits that all pods share, by the path of their control file.
    pub cgroups: BTreeMap<String, String>,
    /// But for those of pods.
    pub mounts: Vec<Mount>,
    pub unread: Vec<Unread>,
}

impl State {
    pub fn link(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    /// The link that has an address.
    pub fn link_at(&self, address: IpAddr) -> Option<&Link> {
        self.links.iter().find(|link| link.addresses.iter().any(|own| own.addr() == address))
    }

    pub fn chain(&self, id: &ChainId) -> Option<&Chain> {
        self.chains.iter().find(|chain| chain.id == *id)
    }

    pub fn file(&self, path: &str) -> Option<&File> {
        self.files.iter().find(|file| file.path == path)
    }

    /// Whether what is not in this part is not on the node either.
    pub fn is_whole(&self, part: &str) -> bool {
        self.unread.iter().all(|unread| unread.part != part && unread.part != Unread::THE_REST)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unread {
    /// The name of a field, or a file's path.
    pub part: String,
    pub why: String,
}

impl Unread {
    /// The part that stands for all that a brief state lacks.
    pub const THE_REST: &str = "the rest";
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.part, self.why)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conntrack {
    pub count: u64,
    pub most: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct File {
    pub role: Role,
    pub path: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The runtime uses the first alone.
    Cni,
    /// A plugin's kubeconfig, of which only the server and the form of the token are kept.
    CniCredentials,
    Kubelet,
    /// Its command line, a flag to a line.
    KubeletFlags,
    KubeletUnit,
    Runtime,
    RuntimeUnit,
    Resolver,
    Hosts,
}

/// A program in the CNI's directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plugin {
    pub path: String,
    pub bytes: u64,
    pub is_executable: bool,
    pub is_script: bool,
}

impl fmt::Display for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_script { "script" } else { "file" };
        write!(f, "a {kind} of {} bytes{}", self.bytes, if self.is_executable { "" } else { ", not executable" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Component {
    Kubelet,
    Runtime,
    Proxy,
    CniAgent,
    Dns,
    Storage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Process {
    pub component: Component,
    pub name: String,
    pub pid: u32,
    /// By a signal or a debugger.
    pub is_stopped: bool,
    /// The control file of the cgroup that has it frozen.
    pub frozen_by: Option<String>,
    /// The share of one core that its cgroup may use, with the file that says so.
    pub cpu: Option<(f64, String)>,
    /// Soft and hard, by their names in `/proc/PID/limits`.
    pub limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub component: Component,
    /// The socket that was asked.
    pub at: String,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Mount {
    pub path: String,
    pub kind: String,
    pub is_read_only: bool,
    pub is_no_exec: bool,
    /// Whether it has no room for a small file.
    pub is_full: bool,
    pub is_out_of_inodes: bool,
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traits = [
            (self.is_read_only, "read-only"),
            (self.is_no_exec, "noexec"),
            (self.is_full, "full"),
            (self.is_out_of_inodes, "out of inodes"),
        ];
        write!(f, "{} on {}", self.kind, self.path)?;
        traits.iter().filter(|(has, _)| *has).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}
