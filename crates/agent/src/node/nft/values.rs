//! What an expression loads into a register, and how nft would write a value of that.

use crate::node::netlink::{Attributes, address, big_endian, c_string};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    /// Big-endian.
    #[default]
    Number,
    /// In the machine's own order.
    Native,
    Address,
    Name,
    Protocol,
    State,
}

#[derive(Clone, Default)]
pub struct Loaded {
    pub name: String,
    pub kind: Kind,
    pub mask: Option<Vec<u8>>,
}

impl Loaded {
    pub fn named(name: impl Into<String>, kind: Kind) -> Loaded {
        Loaded { name: name.into(), kind, mask: None }
    }

    /// `protocol` is that of the transport header, if the rule has said.
    pub fn of_payload(data: Attributes, family: &str, protocol: &str) -> Loaded {
        let [base, offset, length] = [2, 3, 4].map(|kind| data.number(kind).unwrap_or(0));
        let (name, kind) = match (base, offset, length, family) {
            (1, 14, 4, "arp") => ("arp saddr ip".into(), Kind::Address),
            (1, 24, 4, "arp") => ("arp daddr ip".into(), Kind::Address),
            (1, 12, 1..=4, _) => ("ip saddr".into(), Kind::Address),
            (1, 16, 1..=4, _) => ("ip daddr".into(), Kind::Address),
            (1, 8, 16, _) => ("ip6 saddr".into(), Kind::Address),
            (1, 24, 16, _) => ("ip6 daddr".into(), Kind::Address),
            (1, 9, 1, _) => ("ip protocol".into(), Kind::Protocol),
            (1, 8, 1..=2, _) => ("ip ttl".into(), Kind::Number),
            (1, 2, 2, _) => ("ip length".into(), Kind::Number),
            (1, 0..=1, 1..=2, _) => ("ip dscp".into(), Kind::Number),
            (2, 0, 2, _) => (format!("{protocol} sport"), Kind::Number),
            (2, 2, 2, _) => (format!("{protocol} dport"), Kind::Number),
            (2, 13, 1, _) => ("tcp flags".into(), Kind::Number),
            _ => {
                let base = ["ll", "nh", "th"].get(base as usize).unwrap_or(&"ih");
                (format!("@{base},{},{}", 8 * u64::from(offset), 8 * u64::from(length)), Kind::Number)
            }
        };
        Loaded { name, kind, mask: None }
    }

    pub fn of_meta(key: u32) -> Loaded {
        let (name, kind) = match key {
            0 => ("meta length", Kind::Native),
            1 => ("meta protocol", Kind::Number),
            2 => ("meta priority", Kind::Native),
            3 => ("meta mark", Kind::Native),
            4 => ("iif", Kind::Native),
            5 => ("oif", Kind::Native),
            6 => ("iifname", Kind::Name),
            7 => ("oifname", Kind::Name),
            10 => ("meta skuid", Kind::Native),
            12 => ("meta nftrace", Kind::Native),
            15 => ("meta nfproto", Kind::Native),
            16 => ("meta l4proto", Kind::Protocol),
            19 => ("meta pkttype", Kind::Native),
            other => return Loaded::named(format!("meta key {other}"), Kind::Native),
        };
        Loaded::named(name, kind)
    }

    pub fn of_conntrack(data: Attributes) -> Loaded {
        let (name, kind) = match data.number(2).unwrap_or(0) {
            0 => ("state", Kind::State),
            1 => ("direction", Kind::Native),
            2 => ("status", Kind::Native),
            3 => ("mark", Kind::Native),
            8 | 19 | 21 => ("ip saddr", Kind::Address),
            9 | 20 | 22 => ("ip daddr", Kind::Address),
            11 => ("proto-src", Kind::Number),
            12 => ("proto-dst", Kind::Number),
            14 => ("packets", Kind::Native),
            15 => ("bytes", Kind::Native),
            17 => ("zone", Kind::Native),
            other => return Loaded::named(format!("ct key {other}"), Kind::Native),
        };
        let direction = data.number(3).map_or("", |direction| if direction == 0 { "original " } else { "reply " });
        Loaded::named(format!("ct {direction}{name}"), kind)
    }

    pub fn of_fib(data: Attributes) -> Loaded {
        let flags = data.number(3).unwrap_or(0);
        let keys = ["saddr", "daddr", "mark", "iif", "oif"].into_iter().enumerate();
        let keys = Vec::from_iter(keys.filter(|(bit, _)| flags & (1 << bit) != 0).map(|(_, key)| key));
        let (result, kind) = match data.number(2) {
            Some(1) => ("oif", Kind::Native),
            Some(2) => ("oifname", Kind::Name),
            _ => ("type", Kind::Native),
        };
        Loaded::named(format!("fib {} {result}", keys.join(" . ")), kind)
    }

    pub fn value(&self, bytes: &[u8]) -> String {
        let native = || match cfg!(target_endian = "little") {
            true => big_endian(&Vec::from_iter(bytes.iter().copied().rev())),
            false => big_endian(bytes),
        };
        match self.kind {
            Kind::Number => big_endian(bytes).to_string(),
            Kind::Native => native().to_string(),
            Kind::Name => format!("\"{}{}\"", c_string(bytes), if bytes.contains(&0) { "" } else { "*" }),
            Kind::Protocol => match big_endian(bytes) {
                1 => "icmp".to_owned(),
                6 => "tcp".to_owned(),
                17 => "udp".to_owned(),
                other => other.to_string(),
            },
            Kind::State => {
                let states = [(1, "invalid"), (2, "established"), (4, "related"), (8, "new"), (64, "untracked")];
                Vec::from_iter(states.iter().filter(|(bit, _)| native() & bit != 0).map(|(_, name)| *name)).join(",")
            }
            Kind::Address => {
                // A prefix of whole bytes is loaded in part.
                let whole = if bytes.len() > 4 { 16 } else { 4 };
                let padded = Vec::from_iter(bytes.iter().copied().chain([0; 16]).take(whole));
                let ones = |mask: &Vec<u8>| mask.iter().map(|byte| byte.count_ones() as usize).sum();
                let bits = self.mask.as_ref().map_or(8 * bytes.len(), ones);
                let prefix = if bits == 8 * whole { String::new() } else { format!("/{bits}") };
                address(&padded).map(|address| format!("{address}{prefix}")).unwrap_or_default()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::netlink::number;

    #[test]
    fn a_route_lookup_says_what_it_asks_and_by_which_keys() {
        for (result, flags, words) in [(1, 0b1101, "fib saddr . mark . iif oif"), (3, 0b10, "fib daddr type")] {
            assert_eq!(Loaded::of_fib(Attributes(&[number(2, result), number(3, flags)].concat())).name, words);
        }
    }
}
