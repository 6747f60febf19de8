//! The tables that turn tracing on for our packets.
//!
//! They have the flag `owner`, so the kernel removes them when their socket closes, however this process ends.

use std::{io, net::IpAddr};

use nodeproof_node::{Chain, Watch, Waypoint};

use super::messages::{NEW_CHAIN, NEW_RULE, NEW_TABLE, SUBSYSTEM, payload};
use crate::node::netlink::{Netlink, REQUEST, attribute, message, nested, number, text};

pub const TABLE_PREFIX: &str = "nodeproof-trace-";
const MATCHES: &str = "matches";
const OWNER: u32 = 2;
const FIRST: i32 = i32::MIN + 1;
/// Conntrack confirms at the very last.
const LAST: i32 = i32::MAX - 1;
/// An address may be ours only once it has been translated.
const AFTER_DNAT: i32 = -99;
const NETWORK: u32 = 1;
const TRANSPORT: u32 = 2;
/// From a UDP header to the packet inside VXLAN, or Geneve with no options.
const INSIDE_VXLAN: u32 = 30;

/// Tracing lasts as long as this does.
pub struct Tables {
    _owner: Netlink,
}

/// `others` are the node's chains. Ours come before those of them that see a packet before IP does.
pub fn install(watch: &Watch, others: &[Chain]) -> io::Result<Tables> {
    let hook = |hook, priority: i32| vec![number(1, hook), number(2, priority.cast_unsigned())];
    let of_ip = [
        (Waypoint::Arrives.to_string(), hook(0, FIRST)),
        ("prerouting".to_owned(), hook(0, AFTER_DNAT)),
        (Waypoint::ToRouting.to_string(), hook(0, LAST)),
        (Waypoint::Delivered.to_string(), hook(1, LAST)),
        (Waypoint::Sent.to_string(), hook(3, FIRST)),
        ("output".to_owned(), hook(3, AFTER_DNAT)),
        (Waypoint::Leaves.to_string(), hook(4, LAST)),
    ];
    let mut owner = Netlink::open(libc::NETLINK_NETFILTER)?;
    add(&mut owner, "inet", &of_ip, watch)?;

    let hooks = others.iter().filter_map(|chain| chain.hook.as_ref()).filter(|hook| hook.name == "ingress");
    let devices = std::collections::BTreeSet::from_iter(hooks.flat_map(|hook| &hook.devices));
    let on_device = |device: &&String| (format!("ingress-{device}"), [hook(0, FIRST), vec![text(3, device)]].concat());
    // A device may have gone, and the rest is traced all the same.
    if !devices.is_empty() {
        let _ = add(&mut owner, "netdev", &Vec::from_iter(devices.iter().map(on_device)), watch);
    }
    if others.iter().any(|chain| chain.id.family == "bridge") {
        let _ = add(&mut owner, "bridge", &[("bridge".to_owned(), hook(0, FIRST))], watch);
    }
    Ok(Tables { _owner: owner })
}

fn add(owner: &mut Netlink, family: &str, chains: &[(String, Vec<Vec<u8>>)], watch: &Watch) -> io::Result<()> {
    let table = text(1, &format!("{TABLE_PREFIX}{:08x}", fastrand::u32(..)));
    let rule = |chain: &str, expressions: Vec<Vec<u8>>| (NEW_RULE, vec![text(2, chain), nested(4, &expressions)]);
    let mut all = vec![(NEW_TABLE, vec![number(2, OWNER)]), (NEW_CHAIN, vec![text(3, MATCHES)])];
    let trace = [immediate(1, attribute(1, [1])), expression("meta", &[number(2, 12), number(3, 1)])];
    all.extend(conditions(watch).into_iter().map(|it| rule(MATCHES, [it, trace.to_vec()].concat())));
    for (name, hook) in chains {
        all.push((NEW_CHAIN, vec![text(3, name), nested(4, hook), text(7, "filter")]));
        let jump = nested(2, &[number(1, (-3_i32).cast_unsigned()), text(2, MATCHES)]);
        all.push(rule(name, vec![immediate(0, jump)]));
    }
    let (last, edge) = (all.len() - 1, |kind| message(kind, REQUEST, &[[0, 0], SUBSYSTEM.to_be_bytes()].concat()));
    let messages = all.into_iter().enumerate().map(|(place, (kind, attributes))| {
        let flags = libc::NLM_F_CREATE | libc::NLM_F_APPEND | if place == last { libc::NLM_F_ACK } else { 0 };
        message(SUBSYSTEM << 8 | kind, REQUEST | flags as u16, &payload(family, &[table.clone(), attributes.concat()]))
    });
    let (begin, end) = (edge(libc::NFNL_MSG_BATCH_BEGIN as u16), edge(libc::NFNL_MSG_BATCH_END as u16));
    owner.0.send(&Vec::from_iter([begin].into_iter().chain(messages).chain([end])).concat(), 0)?;
    owner.receive(0, |_, _| {})
}

/// The ways in which a packet can be ours.
fn conditions(watch: &Watch) -> Vec<Vec<Vec<u8>>> {
    let meta = |key, value: &[u8]| vec![expression("meta", &[number(1, 1), number(2, key)]), equals(value)];
    let at = |base, offset, value: &[u8]| vec![load(base, offset, value.len() as u32), equals(value)];
    // Its EtherType, its bytes, and where a header has the source and the destination.
    let layout = |address: IpAddr| match address {
        IpAddr::V4(address) => ([0x08, 0x00], address.octets().to_vec(), [12, 16]),
        IpAddr::V6(address) => ([0x86, 0xdd], address.octets().to_vec(), [8, 24]),
    };
    let (tcp, udp, ipip, mut all) = (meta(16, &[6]), meta(16, &[17]), meta(16, &[4]), Vec::new());
    for (kind, bytes, offsets) in watch.addresses.iter().copied().map(layout) {
        for offset in offsets {
            all.push([meta(1, &kind), at(NETWORK, offset, &bytes)].concat());
            let inside = [at(TRANSPORT, INSIDE_VXLAN - 2, &kind), at(TRANSPORT, INSIDE_VXLAN + offset, &bytes)];
            all.push([udp.clone(), inside.concat()].concat());
            all.push([ipip.clone(), at(TRANSPORT, offset, &bytes)].concat());
        }
    }
    let only_syn =
        [number(1, 1), number(2, 1), number(3, 1), nested(4, &[attribute(1, [2])]), nested(5, &[attribute(1, [0])])];
    let syn = [tcp, vec![load(TRANSPORT, 13, 1), expression("bitwise", &only_syn), equals(&[2])]].concat();
    for endpoint in &watch.endpoints {
        let (kind, bytes, offsets) = layout(endpoint.ip());
        for (offset, of_port) in offsets.into_iter().zip([0, 2]) {
            let end =
                [meta(1, &kind), at(NETWORK, offset, &bytes), at(TRANSPORT, of_port, &endpoint.port().to_be_bytes())];
            all.extend([&syn, &udp].map(|protocol| [end.concat(), protocol.clone()].concat()));
        }
    }
    all
}

fn expression(name: &str, data: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, data)])
}

fn immediate(register: u32, data: Vec<u8>) -> Vec<u8> {
    expression("immediate", &[number(1, register), nested(2, &[data])])
}

fn load(base: u32, offset: u32, length: u32) -> Vec<u8> {
    expression("payload", &[number(1, 1), number(2, base), number(3, offset), number(4, length)])
}

fn equals(value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, 1), number(2, 0), nested(3, &[attribute(1, value)])])
}
