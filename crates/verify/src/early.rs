//! While the probes run: traces the node on which requests are stuck, so that those which a rule drops need not wait
//! out their deadline.

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, time::Duration};

use anyhow::Result;
use futures::future::join_all;
use nodeproof_agent::{GUARDED_PORT, HTTP_PORT, PORT};
use nodeproof_model::{Observation, Path, Protocol};
use nodeproof_node::{Hop, Packet, Verdict, Watch};
use nodeproof_probe::hidden::{Owned, Waits};
use tokio::time::sleep;

use crate::inspect::{Access, Inspector};

const LOOK: Duration = Duration::from_millis(50);
/// A stuck request is tried every second.
const WINDOW: Duration = Duration::from_millis(1200);
const DNS_PORT: u16 = 53;
const MOST_TRACES: usize = 4;

pub(crate) async fn give_up_on_drops(inspector: &Inspector, waits: &Waits) -> Infallible {
    let mut traced: Vec<String> = Vec::new();
    for _ in 0..MOST_TRACES {
        while stuck(inspector, waits).is_empty() {
            sleep(LOOK).await;
        }
        // The other nodes' requests follow within a moment. A privileged pod on the wrong node is worth a longer one.
        sleep(LOOK * if matches!(inspector.access, Access::Pods) { 10 } else { 4 }).await;
        let mut nodes = likeliest(&stuck(inspector, waits));
        // On someone else's cluster, no more nodes get a privileged pod for what is left.
        nodes.retain(|node| traced.is_empty() || traced.contains(node) || !matches!(inspector.access, Access::Pods));
        // What cannot be traced now is inspected after its deadline, which says why.
        join_all(nodes.iter().map(|node| trace(inspector, waits, node))).await;
        traced.extend(nodes);
    }
    std::future::pending().await
}

/// A healthy kube-proxy may take long over a new Service, and that is no reason to start a privileged pod.
fn stuck(inspector: &Inspector, waits: &Waits) -> Vec<Observation> {
    use Path::*;
    let is_new = |path| matches!(path, ClusterIp | NodePort | OwnService | HostToService | OldEndpoint | DnsHeadless);
    let mut all = waits.stuck();
    all.retain(|seen| !is_new(seen.path) || !matches!(inspector.access, Access::Pods));
    all
}

/// The node that most of the requests have at one end, or the two that tie.
fn likeliest(stuck: &[Observation]) -> Vec<String> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    stuck.iter().flat_map(Observation::ends).for_each(|node| *counts.entry(node).or_default() += 1);
    let most = counts.values().max().copied();
    let nodes =
        Vec::from_iter(counts.into_iter().filter(|(_, count)| Some(*count) == most).map(|(node, _)| node.to_owned()));
    if nodes.len() <= 2 { nodes } else { Vec::new() }
}

async fn trace(inspector: &Inspector, waits: &Waits, node: &str) -> Result<()> {
    let (mut line, owners) = (inspector.open(node).await?, waits.addresses());
    let own_pods = owners.iter().filter(|it| it.is_a_pod_s && it.node == node);
    line.watch(Watch { addresses: own_pods.map(|it| it.address).collect(), ..Watch::default() }).await?;
    sleep(WINDOW).await;
    let mut drops = Vec::from_iter(line.trace().await?.hops.iter().filter_map(|hop| Dropped::of(hop, &owners)));
    drops.sort();
    drops.dedup();
    waits.give_up(move |seen| drops.iter().any(|dropped| dropped.dooms(seen)));
    Ok(())
}

/// A kind of packet that a rule was seen to drop.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Dropped {
    /// `None` for a tunnel's.
    protocol: Option<Protocol>,
    ports: [u16; 2],
    /// The nodes at its ends, where they are known.
    ends: [Option<String>; 2],
}

impl Dropped {
    /// A CNI drops the packets of a pod that it has not set up yet, and many a firewall those that close a connection.
    fn of(Hop { packet, chain, verdict, .. }: &Hop, owners: &[Owned]) -> Option<Dropped> {
        let is_needed = packet.protocol != Packet::TCP
            || packet.opens
            || packet.from.port() < packet.to.port() && packet.bytes > 52
            || packet.bytes > 576;
        let is_denied = [packet.from, packet.to].iter().any(|end| end.port() == GUARDED_PORT);
        (*verdict == Verdict::Drop && chain.manager().is_none() && is_needed && !is_denied).then_some(())?;
        let ends = [packet.from, packet.to].map(|end| owners.iter().find(|it| it.address == end.ip()));
        let protocol = match packet.protocol {
            Packet::TCP => Some(Protocol::Tcp),
            Packet::UDP if ends.iter().flatten().any(|it| it.is_a_pod_s) => Some(Protocol::Udp),
            Packet::UDP | 4 => None,
            _ => return None,
        };
        let ports = [packet.from.port(), packet.to.port()];
        Some(Dropped { protocol, ports, ends: ends.map(|owner| owner.map(|it| it.node.clone())) })
    }

    /// Before or after its translation.
    fn has_port_of(&self, seen: &Observation) -> bool {
        let own = seen.target.parse().map(|it: SocketAddr| it.port()).ok();
        let has = |port| self.ports.contains(&port);
        match seen.path {
            Path::NodePort | Path::HostPort => own.is_some_and(has) || has(PORT),
            // The API server's own port is not known here.
            Path::ApiByIp | Path::ApiByName if self.protocol == seen.protocol => {
                ![PORT, HTTP_PORT, DNS_PORT].into_iter().any(has)
            }
            _ => has(own.unwrap_or(DNS_PORT)),
        }
    }

    fn dooms(&self, seen: &Observation) -> bool {
        let fits = |end: &Option<String>, node: &Option<String>| end.is_none() || node.is_none() || end == node;
        let [one, other] = &self.ends;
        let is_between = |from, to| fits(from, &seen.source_node) && fits(to, &seen.target_node);
        let is_shared = seen.ends().any(|node| self.ends.iter().flatten().any(|end| end == node));
        let is_by_name = seen.address.is_none() && self.protocol == Some(Protocol::Udp);
        (self.protocol.is_none() || (self.protocol == seen.protocol || is_by_name) && self.has_port_of(seen))
            && is_shared
            && (is_between(one, other) || is_between(other, one))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(from: &str, to: &str, protocol: Protocol) -> Observation {
        let mut seen = Observation::new(Path::CrossNode, "10.0.0.1:8080", Ok(String::new()));
        (seen.source_node, seen.target_node) = (Some(from.to_owned()), Some(to.to_owned()));
        (seen.protocol, seen.address) = (Some(protocol), Some([10, 0, 0, 1].into()));
        seen
    }

    #[test]
    fn only_requests_like_the_dropped_packet_are_given_up() {
        let dropped = Dropped {
            protocol: Some(Protocol::Udp),
            ports: [40_000, PORT],
            ends: [Some("a".to_owned()), Some("b".to_owned())],
        };
        assert!(dropped.dooms(&request("b", "a", Protocol::Udp)));
        assert!(!dropped.dooms(&request("a", "b", Protocol::Tcp)) && !dropped.dooms(&request("a", "c", Protocol::Udp)));
        assert!(!Dropped { ports: [40_000, DNS_PORT], ..dropped }.dooms(&request("b", "a", Protocol::Udp)));
        let to_anywhere = Dropped { protocol: None, ports: [40_000, 4789], ends: [Some("a".to_owned()), None] };
        assert!(
            to_anywhere.dooms(&request("a", "c", Protocol::Tcp))
                && !to_anywhere.dooms(&request("b", "c", Protocol::Tcp))
        );
    }

    #[test]
    fn no_node_is_traced_where_all_are_stuck_alike() {
        let among = |pairs: &[(&str, &str)]| {
            likeliest(&Vec::from_iter(pairs.iter().map(|(a, b)| request(a, b, Protocol::Tcp))))
        };
        assert_eq!(among(&[("a", "b"), ("c", "a")]), ["a"]);
        assert_eq!(among(&[("a", "b")]), ["a", "b"]);
        assert!(among(&[("a", "b"), ("b", "c"), ("c", "a")]).is_empty());
    }
}
