//! The address allocator: cuts a cluster's ranges out of parent ranges, clear of all that is taken.
//!
//! It keeps no record. What is taken is an input, so the same input always gives the same ranges.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nodeproof_model::{Plan, Topology};
use serde::{Deserialize, Serialize};

use crate::{Invalid, Origin, Scenario};

const fn net(a: u8, b: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, 0, 0), prefix)
}

/// No cluster can use these. The last is where faults get their made-up addresses.
const RESERVED: [Ipv4Net; 5] = [net(0, 0, 8), net(127, 0, 8), net(169, 254, 16), net(224, 0, 3), net(198, 18, 15)];

/// What is in use when a cluster is planned.
#[derive(Clone, Debug, Default)]
pub struct Occupied {
    pub taken: Vec<Taken>,
    /// The ranges of the cluster that is being planned, if it exists already.
    pub own: Option<Ranges>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Taken {
    pub range: Ipv4Net,
    /// Such as "Docker's network bridge".
    pub holder: String,
}

/// All of one cluster's addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranges {
    /// The control plane's network, and then the workers' if they have their own.
    pub nodes: Vec<Ipv4Net>,
    pub pods: Ipv4Net,
    pub services: Ipv4Net,
}

impl Ranges {
    pub fn of(plan: &Plan) -> Ranges {
        Ranges { nodes: plan.node_ranges.clone(), pods: plan.pod_range, services: plan.service_range }
    }

    pub fn all(&self) -> impl Iterator<Item = Ipv4Net> {
        self.nodes.iter().copied().chain([self.pods, self.services])
    }

    pub(crate) fn get(&self, purpose: Purpose) -> Option<Ipv4Net> {
        match purpose {
            Purpose::Nodes => self.nodes.first().copied(),
            Purpose::Workers => self.nodes.get(1).copied(),
            Purpose::Pods => Some(self.pods),
            Purpose::Services => Some(self.services),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(crate) enum Purpose {
    #[strum(to_string = "node range")]
    Nodes,
    #[strum(to_string = "workers' range")]
    Workers,
    #[strum(to_string = "pod range")]
    Pods,
    #[strum(to_string = "Service range")]
    Services,
}

impl Purpose {
    pub fn all(topology: Topology) -> Vec<Purpose> {
        let all = [Purpose::Nodes, Purpose::Workers, Purpose::Pods, Purpose::Services];
        all.into_iter().filter(|purpose| *purpose != Purpose::Workers || topology != Topology::Flat).collect()
    }

    /// Its place in the kind configuration. The first two are ours, and kind never sees them.
    pub fn pointer(self) -> &'static str {
        match self {
            Purpose::Nodes => "/networking/nodeSubnet",
            Purpose::Workers => "/networking/workerSubnet",
            Purpose::Pods => "/networking/podSubnet",
            Purpose::Services => "/networking/serviceSubnet",
        }
    }

    /// Says why a range of this prefix length does not suit a cluster of so many nodes, if it does not.
    pub fn check_size(self, prefix: u8, nodes: usize) -> Result<(), Invalid> {
        let bits = |count: usize| u8::try_from(count.next_power_of_two().ilog2()).unwrap_or(u8::MAX);
        let (widest, narrowest, why) = match self {
            Purpose::Nodes | Purpose::Workers => (
                8,
                32u8.saturating_sub(bits(2 * nodes + 4)).min(28),
                "each node needs an address, and one to rotate to",
            ),
            Purpose::Pods => (8, 24u8.saturating_sub(bits(nodes)), "each node gets a /24"),
            Purpose::Services => (12, 24, "kubeadm takes none wider, and the probes need room"),
        };
        if (widest..=narrowest).contains(&prefix) {
            return Ok(());
        }
        let nodes = nodeproof_model::text::count(nodes, "node");
        Err(Invalid(format!("a /{prefix} cannot be the {self} of {nodes}; use /{widest} to /{narrowest}: {why}")))
    }
}

/// How to cut one kind of range.
#[derive(Debug)]
pub(crate) struct Rule {
    pub parents: Vec<Ipv4Net>,
    pub prefix: u8,
    pub origin: Origin,
}

impl Rule {
    /// The second default parents are for hosts whose VPN routes all of a private block.
    pub fn of(purpose: Purpose, scenario: &Scenario) -> Result<Rule, Invalid> {
        let written = &scenario.keys.ranges;
        let (written, parents, prefix) = match purpose {
            Purpose::Nodes | Purpose::Workers => (&written.nodes, [net(172, 28, 14), net(100, 124, 14)], 24),
            Purpose::Pods => (&written.pods, [net(10, 128, 10), net(100, 64, 11)], 16),
            Purpose::Services => (&written.services, [net(10, 64, 12), net(100, 96, 12)], 20),
        };
        let Some(cut) = written else { return Ok(Rule { parents: parents.into(), prefix, origin: Origin::default() }) };
        let rule = Rule {
            parents: cut.value.from.as_ref().map_or(parents.into(), |from| from.values()),
            prefix: cut.value.prefix.unwrap_or(prefix),
            origin: scenario.at(cut.line),
        };
        let prefix = rule.prefix;
        match rule.parents.iter().find(|parent| parent.prefix_len() > prefix) {
            _ if prefix > 32 => Err(rule.origin.refuse(format!("{prefix} is not a prefix length"))),
            _ if rule.parents.is_empty() => Err(rule.origin.refuse("`from` names no range")),
            Some(parent) => Err(rule.origin.refuse(format!("a /{prefix} does not fit in {parent}; set `prefix`"))),
            None => Ok(rule),
        }
    }

    pub fn describe(&self) -> String {
        format!("/{} of {}", self.prefix, self.parents.iter().map(ToString::to_string).collect::<Vec<_>>().join(" or "))
    }

    pub fn admits(&self, range: Ipv4Net) -> bool {
        range.prefix_len() == self.prefix && self.parents.iter().any(|parent| parent.contains(&range))
    }

    /// The first free range, looking from the `start`th of each parent on and round to its beginning.
    pub fn cut(&self, taken: &[Taken], start: u64) -> Option<Ipv4Net> {
        let size = 1u64 << (32 - self.prefix);
        self.parents.iter().find_map(|parent| {
            let (first, last) = (u64::from(parent.network().to_bits()), u64::from(parent.broadcast().to_bits()));
            let search = |mut address: u64| {
                while address <= last {
                    let range = Ipv4Net::new(u32::try_from(address).ok()?.into(), self.prefix).ok()?;
                    let Some(other) = obstacle(range, taken) else { return Some(range) };
                    address = u64::from(other.range.broadcast().max(range.broadcast()).to_bits()) + 1;
                }
                None
            };
            search(first + start % ((last + 1 - first) / size) * size).or_else(|| search(first))
        })
    }

    pub fn exhausted(&self, purpose: Purpose, taken: &[Taken]) -> Invalid {
        let mut inside = taken.iter().filter(|one| self.parents.iter().any(|parent| overlap(*parent, one.range)));
        let holders: Vec<String> =
            inside.by_ref().take(4).map(|one| format!("{} ({})", one.holder, one.range)).collect();
        let holders = if holders.is_empty() { "reserved addresses".to_owned() } else { holders.join(", ") };
        self.origin.refuse(format!(
            "no {} is left for the {purpose}: it is exhausted by {holders}{}. Remove a cluster, or name another parent \
             under `ranges`",
            self.describe(),
            if inside.next().is_some() { " and more" } else { "" },
        ))
    }
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// What keeps a range from being used, if anything does.
pub(crate) fn obstacle(range: Ipv4Net, taken: &[Taken]) -> Option<Taken> {
    let reserved = RESERVED.into_iter().find(|reserved| overlap(*reserved, range));
    let reserved = reserved.map(|range| Taken { range, holder: "reserved addresses".to_owned() });
    reserved.or_else(|| taken.iter().find(|one| overlap(one.range, range)).cloned())
}

/// Where a cluster's search begins.
///
/// Docker gives a subnet to one network only, and users who share an engine do not share leases. So
/// node ranges are spread by the cluster's name. The others are packed from the start.
pub(crate) fn start(purpose: Purpose, cluster: &str) -> u64 {
    let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    if purpose <= Purpose::Workers { cluster.bytes().fold(0xcbf2_9ce4_8422_2325, fnv) } else { 0 }
}
