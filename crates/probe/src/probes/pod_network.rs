//! Pods reach each other by address: on one node, and in both directions between nodes.

use std::{collections::HashMap, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use nodeproof_agent::{PORT, SMALL_PAYLOAD};
use nodeproof_model::{Path, Protocol};

use crate::{
    Seen,
    channel::Check,
    lab::{Lab, Role, Station},
    ring::Ring,
};

/// Every IPv6 link carries this much, so it serves where a pod's MTU cannot be read.
const LEAST_MTU: u32 = 1280;

/// The links from station to station. Each is tried once, when the first of its ends asks for it.
pub(crate) struct Mesh<'a> {
    ring: &'a Ring,
    links: HashMap<(usize, usize), Shared<BoxFuture<'a, Seen>>>,
}

impl<'a> Mesh<'a> {
    pub fn new(lab: &'a Lab<'a>, stations: &'a [Arc<Station>], ring: &'a Ring) -> Mesh<'a> {
        let subjects = (0..stations.len()).filter(|place| stations[*place].role == Role::Subject);
        let pairs = subjects.flat_map(|place| pairs(ring, place));
        let links = pairs.map(|(from, to)| ((from, to), link(lab, &stations[from], &stations[to]).boxed().shared()));
        Mesh { ring, links: links.collect() }
    }

    /// Every link of a node, in both directions. If any could not be tried, not every direction has been seen.
    pub async fn probe(&self, place: usize) -> Seen {
        let links = pairs(self.ring, place).filter_map(|pair| self.links.get(&pair).cloned());
        Ok(join_all(links).await.into_iter().collect::<Seen<Vec<_>>>()?.concat())
    }
}

fn pairs(ring: &Ring, place: usize) -> impl Iterator<Item = (usize, usize)> {
    let both_ways = ring.partners(place).into_iter().flat_map(move |other| [(place, other), (other, place)]);
    [(place, place)].into_iter().chain(both_ways)
}

async fn link(lab: &Lab<'_>, from: &Station, to: &Station) -> Seen {
    let path = if to.node == from.node { Path::SameNode } else { Path::CrossNode };
    let mtu = from.info.mtu.unwrap_or(LEAST_MTU).min(to.info.mtu.unwrap_or(LEAST_MTU));
    let mut checks = Vec::new();
    // The first is tried even from a pod that lacks its family, since that is a fault.
    for ip in to.server.ips().filter(|ip| *ip == to.server.ip || from.client.can_dial(*ip)) {
        for protocol in Protocol::BOTH {
            for size in [SMALL_PAYLOAD, full_size(protocol, mtu, ip.is_ipv4())] {
                checks.push(Check::echo(lab, path, to, (ip, PORT).into(), protocol, size));
            }
        }
    }
    from.run(lab, checks).await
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
