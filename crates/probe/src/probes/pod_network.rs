//! Pods reach each other by address: on one node, and in both directions between nodes.

use nodeproof_agent::SMALL_PAYLOAD;
use nodeproof_model::{Path, Protocol};

use crate::{
    Seen,
    channel::Check,
    lab::{Lab, Role, Station},
};

/// Every IPv6 link carries this much, so it serves where a pod's MTU cannot be read.
const LEAST_MTU: u32 = 1280;

/// One row of the mesh: from one node to every node with which it has something to prove.
pub(crate) async fn row(lab: &Lab<'_>, from: &Station, stations: &[Station]) -> Seen {
    let mut checks = Vec::new();
    for to in stations.iter().filter(|to| from.role == Role::Subject || to.role == Role::Subject) {
        let path = if to.node.name == from.node.name { Path::SameNode } else { Path::CrossNode };
        let mtu = from.info.mtu.unwrap_or(LEAST_MTU).min(to.info.mtu.unwrap_or(LEAST_MTU));
        for protocol in Protocol::BOTH {
            for size in [SMALL_PAYLOAD, full_size(protocol, mtu, to.server.ip.is_ipv4())] {
                checks.push(Check::echo(lab, path, to, to.server.address(), protocol, size));
            }
        }
    }
    from.run(lab, checks).await
}

/// What a node's finding holds: its own row of the mesh, and its column in the rows of the others.
///
/// `rows` belong to `stations`, in order. If any is missing, not every direction has been seen.
pub(crate) fn of_node(node: &str, rows: &[Seen]) -> Seen {
    let mut seen = Vec::new();
    for row in rows {
        let row = row.as_ref().map_err(Clone::clone)?;
        seen.extend(row.iter().filter(|one| one.ends().any(|end| end == node)).cloned());
    }
    Ok(seen)
}

/// A payload that fills a packet: exactly for UDP, and several times over for TCP.
fn full_size(protocol: Protocol, mtu: u32, ipv4: bool) -> u32 {
    let headers = if ipv4 { 28 } else { 48 };
    let size = match protocol {
        Protocol::Udp => mtu.saturating_sub(headers),
        Protocol::Tcp => mtu.saturating_mul(4),
    };
    size.clamp(SMALL_PAYLOAD, u32::from(u16::MAX) - headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_datagram_is_exactly_one_packet() {
        assert_eq!(full_size(Protocol::Udp, 1450, true), 1422);
        assert_eq!(full_size(Protocol::Udp, 1450, false), 1402);
        assert_eq!(full_size(Protocol::Tcp, 1450, true), 5800);
        assert_eq!(full_size(Protocol::Udp, 65536, true), 65507);
    }
}
