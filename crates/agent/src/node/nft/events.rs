//! The kernel's trace events.

use std::{
    collections::HashMap,
    io,
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use nix::sys::socket::{setsockopt, sockopt};
use nodeproof_node::{ChainId, Packet, Verdict};

use super::{chains, messages::parts};
use crate::node::{
    links::Names,
    netlink::{Attributes, Netlink, address, field},
};

const TRACE_GROUP: u32 = 9;
const BUFFER_BYTES: usize = 16 << 20;
const IDLE: Duration = Duration::from_millis(5);

pub struct Event {
    pub chain: ChainId,
    /// Of the rule that matched. There is none at the end of a base chain.
    pub handle: Option<u64>,
    pub verdict: Verdict,
    pub packet: Packet,
}

pub fn subscribe() -> io::Result<Netlink> {
    let socket = Netlink::open(libc::NETLINK_NETFILTER)?;
    socket.0.add_membership(TRACE_GROUP)?;
    setsockopt(&socket.0, sockopt::RcvBufForce, &BUFFER_BYTES)?;
    Ok(socket)
}

/// Until it is told to stop and has read all. Gives whether the kernel had more events than were read in time.
pub fn listen(mut socket: Netlink, names: &Names, stop: &AtomicBool, mut each: impl FnMut(Event)) -> bool {
    let (mut packets, mut has_lost) = (HashMap::new(), false);
    loop {
        let is_last = stop.load(Relaxed);
        let read = |_, payload: &[u8]| event(payload, names, &mut packets).into_iter().for_each(&mut each);
        match socket.receive(libc::MSG_DONTWAIT, read) {
            Ok(()) => {}
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => has_lost = true,
            Err(_) if is_last => return has_lost,
            Err(_) => thread::sleep(IDLE),
        }
    }
}

/// Only a packet's first event in each base chain has its headers, so `packets` keeps them by the trace's id.
pub fn event(payload: &[u8], names: &Names, packets: &mut HashMap<u32, Packet>) -> Option<Event> {
    let (family, attributes) = parts(payload)?;
    let id = attributes.number(6)?;
    if let Some(packet) = packet(attributes, names) {
        packets.insert(id, packet);
    }
    let verdict = match attributes.number(16).or_else(|| attributes.nested(5).number(1)).map(u32::cast_signed) {
        // The upper bits have an error, or a queue's number.
        Some(code @ 0..) if code & 0xff == 0 => Verdict::Drop,
        Some(1) => Verdict::Accept,
        Some(2..) => Verdict::Stolen,
        _ => Verdict::Continue,
    };
    let (chain, handle) = (chains::id(family, attributes.text(1), attributes.text(2))?, attributes.long(3));
    let is_policy = attributes.number(4) == Some(1);
    (is_policy || handle.is_some()).then_some(Event { chain, handle, verdict, packet: packets.get(&id)?.clone() })
}

fn packet(attributes: Attributes, names: &Names) -> Option<Packet> {
    let (network, transport) = (attributes.bytes(8)?, attributes.bytes(9).unwrap_or_default());
    let short = |bytes, offset| field(bytes, offset).map(u16::from_be_bytes);
    let (from, to, protocol, hops_left, bytes) = match network.first()? >> 4 {
        4 => (12..16, 16..20, *network.get(9)?, *network.get(8)?, u32::from(short(network, 2)?)),
        6 => (8..24, 24..40, *network.get(6)?, *network.get(7)?, 40 + u32::from(short(network, 4)?)),
        _ => return None,
    };
    let has_ports = [Packet::TCP, Packet::UDP].contains(&protocol);
    let end = |range, offset| {
        Some(SocketAddr::new(
            address(network.get(range)?)?,
            short(transport, offset).filter(|_| has_ports).unwrap_or(0),
        ))
    };
    let device = |kind| attributes.number(kind).map(|index| names.get(&index).cloned().unwrap_or(format!("if{index}")));
    Some(Packet {
        from: end(from, 0)?,
        to: end(to, 2)?,
        protocol,
        bytes,
        opens: protocol == Packet::TCP && transport.get(13).is_some_and(|flags| flags & 0x12 == 0x02),
        hops_left,
        input: device(10),
        output: device(12),
        mark: attributes.number(14).unwrap_or(0),
    })
}
