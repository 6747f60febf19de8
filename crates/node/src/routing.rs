//! Routes, policy rules and IPsec policies, which print as `ip` takes them.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub const MAIN_TABLE: u32 = 254;
pub const LOCAL_TABLE: u32 = 255;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Route {
    /// Such as `blackhole`. An ordinary route has none.
    pub kind: Option<String>,
    pub to: IpNet,
    pub table: u32,
    /// Of the first next hop.
    pub via: Option<IpAddr>,
    pub device: Option<String>,
    pub source: Option<IpAddr>,
    /// Who made it, as in /etc/iproute2/rt_protos.
    pub protocol: u8,
    pub metric: Option<u32>,
    pub mtu: Option<u32>,
}

impl Route {
    /// Whether the kernel gives an error for what it matches.
    pub fn refuses(&self) -> bool {
        matches!(self.kind.as_deref(), Some("blackhole" | "unreachable" | "prohibit"))
    }
}

/// Writes ` NAME VALUE` if there is a value.
pub(crate) fn word(f: &mut fmt::Formatter<'_>, name: &str, value: Option<impl fmt::Display>) -> fmt::Result {
    value.map_or(Ok(()), |value| write!(f, " {name} {value}"))
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.iter().try_for_each(|kind| write!(f, "{kind} "))?;
        write!(f, "{}", self.to)?;
        word(f, "via", self.via)?;
        word(f, "dev", self.device.as_ref().filter(|_| !self.refuses()))?;
        word(f, "src", self.source)?;
        word(f, "metric", self.metric)?;
        word(f, "mtu", self.mtu)?;
        word(f, "table", Some(self.table).filter(|table| *table != MAIN_TABLE))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRule {
    pub is_ipv6: bool,
    pub priority: u32,
    pub is_inverted: bool,
    pub from: Option<IpNet>,
    pub to: Option<IpNet>,
    pub input: Option<String>,
    pub output: Option<String>,
    /// With its mask.
    pub mark: Option<(u32, u32)>,
    pub protocol: Option<u8>,
    pub source_ports: Option<(u16, u16)>,
    pub ports: Option<(u16, u16)>,
    pub suppressed_length: Option<u32>,
    /// Whether it also selects by something that is not here, such as a user.
    pub has_more: bool,
    pub action: PolicyAction,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyAction {
    Lookup(u32),
    Goto(u32),
    /// As a kind of route.
    Refuse(String),
    #[default]
    Nothing,
}

impl fmt::Display for PolicyRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let range = |(low, high): (u16, u16)| if low == high { low.to_string() } else { format!("{low}-{high}") };
        write!(f, "priority {}{}", self.priority, if self.is_inverted { " not" } else { "" })?;
        word(f, "from", self.from)?;
        word(f, "to", self.to)?;
        word(f, "iif", self.input.as_ref())?;
        word(f, "oif", self.output.as_ref())?;
        word(f, "fwmark", self.mark.map(|(mark, mask)| format!("{mark:#x}/{mask:#x}")))?;
        word(f, "ipproto", self.protocol)?;
        word(f, "sport", self.source_ports.map(range))?;
        word(f, "dport", self.ports.map(range))?;
        match &self.action {
            PolicyAction::Lookup(table) => write!(f, " lookup {table}"),
            PolicyAction::Goto(priority) => write!(f, " goto {priority}"),
            PolicyAction::Refuse(kind) => write!(f, " {kind}"),
            PolicyAction::Nothing => write!(f, " nop"),
        }?;
        word(f, "suppress_prefixlength", self.suppressed_length)
    }
}

/// Of `ip xfrm policy`. It has no keys.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IpsecPolicy {
    pub from: IpNet,
    pub to: IpNet,
    pub protocol: Option<u8>,
    pub source_port: Option<u16>,
    pub port: Option<u16>,
    /// `in`, `out` or `fwd`.
    pub direction: String,
    pub blocks: bool,
}

impl fmt::Display for IpsecPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "src {} dst {}", self.from, self.to)?;
        word(f, "proto", self.protocol)?;
        word(f, "sport", self.source_port)?;
        word(f, "dport", self.port)?;
        write!(f, " dir {}", self.direction)
    }
}
