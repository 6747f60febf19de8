//! Pods reach each other by address: on one node, and in both directions between nodes.

use std::collections::HashMap;

use futures::{FutureExt, future::join_all};
use nodeproof_agent::{PORT, SMALL_PAYLOAD};
use nodeproof_model::{Observation, Protocol};

use crate::{declaration::*, harness, ring::Ring};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::PodNetwork,
    proves: "pods reach each other by address, with small and full-size payloads",
    needs: &[Probe::Scheduler],
    layer: 80,
    advice: "Look at the node's routes and packet rules, and at the CNI's log.",
    paths: &[(
        &[Path::SameNode, Path::CrossNode],
        "TCP and UDP, to and from each [partner](#cost). Payloads are 128 bytes, and one full packet (UDP) or \
             four MTUs (TCP)",
    )],
    run: Run::FromPods(mesh),
    ..USUAL
};

/// Every IPv6 link carries this much, so it serves where a pod's MTU cannot be read.
const LEAST_MTU: u32 = 1280;

/// Each node's links, in both directions. A link is tried once, when the first of its ends asks for it.
fn mesh<'a>(peers: &'a Peers<'a>) -> Vec<Work<'a>> {
    let Peers { namespace, nodes, ring } = peers;
    let is_deserted = nodes.len() == 1 && namespace.cluster.members.len() > 1;
    let all = (0..nodes.len()).filter(|place| ring.witness != Some(*place)).flat_map(|place| pairs(ring, place));
    let links = all.map(|(from, to)| ((from, to), link(namespace, &nodes[from], &nodes[to]).boxed().shared()));
    let links: HashMap<_, _> = links.collect();
    peers.each(|place| {
        // If any could not be tried, not every direction has been seen.
        join_all(pairs(ring, place).filter_map(|pair| links.get(&pair).cloned())).map(move |seen| {
            match seen.into_iter().collect::<Seen<Vec<_>>>()?.concat() {
                seen if is_deserted && seen.iter().all(Observation::worked) => {
                    Err(harness("trying traffic between nodes", "no other node could run a probe pod"))
                }
                seen => Ok(seen),
            }
        })
    })
}

fn pairs(ring: &Ring, place: usize) -> impl Iterator<Item = (usize, usize)> {
    let both_ways = ring.partners(place).into_iter().flat_map(move |other| [(place, other), (other, place)]);
    [(place, place)].into_iter().chain(both_ways)
}

async fn link(namespace: &ProbeNamespace, from: &ProbedNode, to: &ProbedNode) -> Seen {
    let path = if to.name == from.name { Path::SameNode } else { Path::CrossNode };
    let mtu = from.info.mtu.unwrap_or(LEAST_MTU).min(to.info.mtu.unwrap_or(LEAST_MTU));
    let mut checks = Vec::new();
    // The first is tried even from a pod that lacks its family, since that is a fault.
    for ip in to.server.ips().filter(|ip| *ip == to.server.ip || from.client.can_dial(*ip)) {
        for protocol in Protocol::BOTH {
            for size in [SMALL_PAYLOAD, full_size(protocol, mtu, ip.is_ipv4())] {
                checks.push(Check::echo(namespace, path, to, (ip, PORT).into(), protocol, size));
            }
        }
    }
    from.run(namespace, checks).await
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
