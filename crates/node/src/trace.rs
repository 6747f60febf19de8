//! What became of one flow's packets on one node.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};

use crate::{ChainId, Filter, Qdisc, Route, Rule, Unread, routing::word};

/// The packets to trace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watch {
    /// Of our own pods: all packets from and to them, in tunnels too.
    pub addresses: Vec<IpAddr>,
    /// Of others: datagrams, and the packets that open a connection, from and to these.
    pub endpoints: Vec<SocketAddr>,
    /// The node's own routes to these are looked up, since a packet that has none is never made.
    pub routes_to: Vec<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trace {
    /// In their order. Rules that have no effect are left out.
    pub hops: Vec<Hop>,
    /// Where in the node packets were seen.
    pub sightings: Vec<(Waypoint, Packet)>,
    pub lookups: Vec<Lookup>,
    /// The legacy rules with an effect, and the policies that drop, whose counters rose. That may be anyone's traffic.
    pub counted: Vec<Counted>,
    /// Those whose counters rose, with the rise in place of the counts.
    pub qdiscs: Vec<Qdisc>,
    pub filters: Vec<Filter>,
    /// The rise of the kernel's counters of drops, and of each link's under `link NAME`.
    pub drops: BTreeMap<String, u64>,
    pub unread: Vec<Unread>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    /// As it entered the base chain.
    pub packet: Packet,
    pub chain: ChainId,
    /// `None` for the chain's policy.
    pub rule: Option<Rule>,
    pub verdict: Verdict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Verdict {
    Drop,
    Accept,
    /// To a queue or another device.
    Stolen,
    Continue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Waypoint {
    /// Before all of prerouting.
    Arrives,
    /// After it.
    ToRouting,
    /// After all of input.
    Delivered,
    /// Before all of output.
    Sent,
    /// After all of postrouting.
    Leaves,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Packet {
    /// With port 0 where the protocol has none.
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub protocol: u8,
    pub bytes: u32,
    /// A TCP SYN with no ACK.
    pub opens: bool,
    pub hops_left: u8,
    pub input: Option<String>,
    pub output: Option<String>,
    pub mark: u32,
}

impl Packet {
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;

    /// One that the node itself would send.
    pub fn to(address: IpAddr) -> Packet {
        let none: IpAddr = if address.is_ipv4() { [0_u8; 4].into() } else { [0_u8; 16].into() };
        let (from, to) = ((none, 0).into(), (address, 0).into());
        Packet { from, to, protocol: 0, bytes: 0, opens: false, hops_left: 64, input: None, output: None, mark: 0 }
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            0 => write!(f, "this node > {}", self.to.ip()),
            Packet::TCP => write!(f, "tcp {} > {}{}", self.from, self.to, if self.opens { " syn" } else { "" }),
            Packet::UDP => write!(f, "udp {} > {}", self.from, self.to),
            other => write!(f, "protocol {other} {} > {}", self.from.ip(), self.to.ip()),
        }?;
        word(f, "length", Some(self.bytes).filter(|bytes| *bytes > 0))?;
        word(f, "iif", self.input.as_ref())?;
        word(f, "oif", self.output.as_ref())?;
        word(f, "mark", (self.mark != 0).then(|| format!("{:#x}", self.mark)))
    }
}

/// The kernel's answer to `ip route get`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    pub packet: Packet,
    pub route: Result<Route, Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// A blackhole, or a source that cannot be.
    #[strum(to_string = "invalid argument")]
    Invalid,
    /// An `unreachable` route, or a link that does not forward.
    #[strum(to_string = "no route to host")]
    HostUnreachable,
    #[strum(to_string = "network is unreachable")]
    NoRoute,
    #[strum(to_string = "permission denied")]
    Prohibited,
    #[strum(to_string = "it fails the reverse path filter")]
    ReversePath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counted {
    pub chain: ChainId,
    /// `None` for the chain's policy.
    pub rule: Option<Rule>,
    pub packets: u64,
}
