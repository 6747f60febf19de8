//! Links, and what is attached to them: neighbours, qdiscs and filters.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::routing::word;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Link {
    pub name: String,
    /// Such as `veth`. A physical one has none.
    pub kind: Option<String>,
    pub is_up: bool,
    pub has_arp: bool,
    pub mtu: u32,
    pub mac: Option<String>,
    pub addresses: Vec<IpNet>,
    pub has_xdp: bool,
    /// The bridge, bond or VRF that it is a port of.
    pub master: Option<String>,
    /// A VXLAN device's id and port.
    pub vxlan: Option<(u32, u16)>,
    /// With errors, in both directions.
    pub drops: u64,
}

impl Link {
    pub fn is_a_tunnel(&self) -> bool {
        matches!(self.kind.as_deref(), Some("vxlan" | "ipip" | "geneve"))
    }

    /// Whether it is the node's end of a pod's link, which has no network of its own.
    pub fn is_a_pod_s(&self) -> bool {
        let is_narrow = |it: &IpNet| it.prefix_len() == it.max_prefix_len() || it.to_string().starts_with("fe80:");
        matches!(self.kind.as_deref(), Some("veth" | "netkit")) && self.addresses.iter().all(is_narrow)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} mtu {}", self.name, if self.is_up { "up" } else { "down" }, self.mtu)?;
        word(f, "type", self.kind.as_ref())?;
        word(f, "id", self.vxlan.map(|(id, port)| format!("{id} dstport {port}")))?;
        word(f, "master", self.master.as_ref())?;
        word(f, "arp", (!self.has_arp).then_some("off"))?;
        word(f, "xdp", self.has_xdp.then_some("on"))
    }
}

/// Or an entry of a VXLAN device's forwarding table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Neighbour {
    pub address: IpAddr,
    pub device: String,
    pub mac: Option<String>,
    /// As `ip neighbour` has it, in lower case.
    pub state: String,
    /// Whether it says where a MAC address is, and not which one an address has.
    pub is_forwarding: bool,
}

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_forwarding {
            return write!(f, "{} dev {} dst {}", self.mac.as_deref().unwrap_or_default(), self.device, self.address);
        }
        write!(f, "{} dev {}", self.address, self.device)?;
        word(f, "lladdr", self.mac.as_ref())?;
        write!(f, " nud {}", self.state)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TcHandle(pub u16, pub u16);

impl TcHandle {
    pub const ROOT: TcHandle = TcHandle(0xffff, 0xffff);
    /// The parent of the qdiscs `ingress` and `clsact`.
    pub const INGRESS: TcHandle = TcHandle(0xffff, 0xfff1);
}

impl fmt::Display for TcHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1 == 0 { write!(f, "{:x}:", self.0) } else { write!(f, "{:x}:{:x}", self.0, self.1) }
    }
}

/// Or one of its classes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Qdisc {
    pub device: String,
    pub kind: String,
    pub is_class: bool,
    pub handle: TcHandle,
    pub parent: TcHandle,
    pub bits_per_second: Option<u64>,
    /// Its other options that hold packets back, in tc's words.
    pub options: String,
    pub packets: u64,
    pub drops: u64,
    /// How often it had a packet and was not allowed to send.
    pub overlimits: u64,
}

impl Qdisc {
    pub fn is_same(&self, other: &Qdisc) -> bool {
        let id = |it: &Qdisc| (it.is_class, it.handle, it.parent);
        self.device == other.device && id(self) == id(other)
    }

    /// Where tc takes it to be attached.
    pub fn place(&self) -> String {
        match self.parent {
            TcHandle::ROOT => "root".to_owned(),
            TcHandle::INGRESS => self.kind.clone(),
            parent => format!("parent {parent}"),
        }
    }
}

impl fmt::Display for Qdisc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = if self.is_class { "class" } else { "qdisc" };
        write!(f, "{noun} {} {} dev {} {}", self.kind, self.handle, self.device, self.place())?;
        let rate = |bits: u64| match bits {
            _ if bits.is_multiple_of(1_000_000) => format!("{}Mbit", bits / 1_000_000),
            _ if bits.is_multiple_of(1000) => format!("{}Kbit", bits / 1000),
            _ => format!("{bits}bit"),
        };
        word(f, "rate", self.bits_per_second.map(rate))?;
        f.write_str(&self.options)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filter {
    pub device: String,
    pub parent: TcHandle,
    pub priority: u16,
    pub kind: String,
    /// In tc's words. A BPF program that acts by itself counts as `bpf`.
    pub actions: Vec<String>,
    /// How many packets its actions have had.
    pub packets: Option<u64>,
}

impl Filter {
    pub fn is_ingress(&self) -> bool {
        self.parent.0 == 0xffff && self.parent.1 != 0xfff3
    }

    /// As `tc filter del` takes it.
    pub fn place(&self) -> String {
        let parent = match self.parent {
            TcHandle(0xffff, 0xfff2) => "ingress".to_owned(),
            TcHandle(0xffff, 0xfff3) => "egress".to_owned(),
            parent => format!("parent {parent}"),
        };
        format!("dev {} {parent} pref {}", self.device, self.priority)
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "filter {} {}", self.place(), self.kind)?;
        self.actions.iter().try_for_each(|action| write!(f, " action {action}"))
    }
}
