//! The kinds of nftables messages, and what they all begin with.

use std::io;

use crate::node::netlink::{Attributes, DUMP, Netlink};

pub const NEW_TABLE: u16 = 0;
pub const NEW_CHAIN: u16 = 3;
pub const GET_CHAIN: u16 = 4;
pub const NEW_RULE: u16 = 6;
pub const GET_RULE: u16 = 7;
pub const GET_SET_ELEMENTS: u16 = 13;
pub const SUBSYSTEM: u16 = 10;

const FAMILIES: [(u8, &str); 6] = [(1, "inet"), (2, "ip"), (3, "arp"), (5, "netdev"), (7, "bridge"), (10, "ip6")];

pub fn family_name(number: u8) -> &'static str {
    FAMILIES.iter().find(|(its, _)| *its == number).map_or("unknown", |(_, name)| name)
}

/// 0, for any, if the name is none.
pub fn family_number(name: &str) -> u8 {
    FAMILIES.iter().find(|(_, its)| *its == name).map_or(0, |(number, _)| *number)
}

/// With a `struct nfgenmsg` before the attributes.
pub fn payload(family: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    [vec![family_number(family), 0, 0, 0], attributes.concat()].concat()
}

pub fn parts(payload: &[u8]) -> Option<(&'static str, Attributes<'_>)> {
    Some((family_name(*payload.first()?), Attributes(payload.get(4..)?)))
}

pub fn dump(
    kind: u16,
    family: &str,
    filter: &[Vec<u8>],
    mut each: impl FnMut(&'static str, Attributes),
) -> io::Result<()> {
    Netlink::open(libc::NETLINK_NETFILTER)?.ask(SUBSYSTEM << 8 | kind, DUMP, &payload(family, filter), |reply| {
        parts(reply).into_iter().for_each(|(family, attributes)| each(family, attributes));
    })
}
