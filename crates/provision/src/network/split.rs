//! The split topology: workers on a network of their own, with a gateway between it and the control plane's.
//!
//! `docs/split.md` explains why forwarding ports is not enough, and what the tunnels do.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use bollard::models::{ContainerCreateBody, EndpointSettings, HostConfig, NetworkConnectRequest};
use ipnet::Ipv4Net;
use nodeproof_model::{Exposure, Path, Topology};

use crate::{Cluster, Node, inspect::reachability};

/// The name makes Calico count this link when it works out the pods' MTU.
pub(crate) const TUNNEL: &str = "eth-gateway";
/// No one has this address. Each end of a tunnel has it on record as the other end, so there is no ARP.
pub(crate) const FAR_END: &str = "169.254.77.1";
/// The gateway's routes for what comes out of a tunnel. Its main table carries the tunnels themselves.
const TABLE: &str = "100";

/// Makes one end of a tunnel anew. Its arguments are the link's name, id, peer, and own and far hardware address.
///
/// The port is not 4789, on which Felix drops VXLAN from anyone who is not a node.
const LINK: &str = r#"[ ! -e "/sys/class/net/$1" ] || ip link delete "$1"
    ip link add "$1" address "$4" mtu $(($(cat /sys/class/net/eth0/mtu) - 50)) type vxlan id "$2" remote "$3" dstport 8472 nolearning
    ip link set "$1" up
    ip neighbour replace "$FAR" lladdr "$5" dev "$1" nud permanent"#;
const NODE_MAC: &str = "02:4e:50:00:00:01";
const GATEWAY_MAC: &str = "02:4e:50:00:00:02";

fn gateway(cluster: &Cluster) -> Node {
    cluster.engine.node(&cluster.gateway_name())
}

/// Creates the gateway on both networks. To the workers it has the control plane's name.
pub async fn create_gateway(cluster: &Cluster, image: &str) -> Result<()> {
    let node = gateway(cluster);
    let body = ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(vec!["sleep".to_owned(), "infinity".to_owned()]),
        host_config: Some(HostConfig {
            privileged: Some(true),
            network_mode: Some(cluster.network()),
            ..Default::default()
        }),
        ..Default::default()
    };
    cluster.create_container(&node.name, body).await?;
    let settings = EndpointSettings { aliases: Some(vec![cluster.plan.control_plane()]), ..Default::default() };
    let request = NetworkConnectRequest { container: node.name.clone(), endpoint_config: Some(settings) };
    Ok(node.docker.connect_network(&cluster.workers_network(), request).await?)
}

/// Starts the gateway if it is stopped, and points it at the control plane. Gives whether it was stopped.
pub async fn open_gateway(cluster: &Cluster) -> Result<bool> {
    let (gateway, server) = (gateway(cluster), cluster.control_plane().address().await?);
    let stopped = !gateway.is_running().await?;
    if stopped {
        gateway.docker.start_container(&gateway.name, None).await?;
    }
    let exposed = gateway.subnet_on(&cluster.workers_network()).await?.addr();
    let chains = format!(
        "chain arriving {{ type nat hook prerouting priority -100; ip daddr {exposed} tcp dport 6443 dnat to {server}; }}
         chain leaving {{ type nat hook postrouting priority 100; ct status dnat masquerade; }}"
    );
    gateway.set_table("nodeproof-gateway", &chains).await?;
    gateway
        .shell("sysctl -qw net.ipv4.ip_forward=1 net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0", &[])
        .await?;
    Ok(stopped)
}

/// Shows that a worker which has no tunnel yet has no way round the gateway.
pub async fn check_apart(cluster: &Cluster, worker: &Node) -> Result<()> {
    let server = cluster.control_plane().address().await?;
    let direct = reachability::connect(worker, Path::NodeToApiEndpoint, (server, 6443).into()).await?;
    ensure!(!direct.worked(), "the engine does not keep its networks apart: {} reaches {server} directly", worker.name);
    Ok(())
}

/// The number of a node's tunnel, and the name of the gateway's end of it.
fn link(cluster: &Cluster, name: &str) -> (String, String) {
    let number = cluster.plan.number(name) + 1;
    (number.to_string(), format!("node{number}"))
}

/// Gives a node its tunnel to the gateway, if the exposure has tunnels. It may be repeated after any change.
pub async fn tunnel(cluster: &Cluster, node: &Node) -> Result<()> {
    if cluster.plan.topology != (Topology::Split { exposure: Exposure::Full }) {
        return Ok(());
    }
    let (gateway, name) = (gateway(cluster), node.name.as_str());
    let (id, gateway_end) = link(cluster, name);
    let mut sides = [cluster.network(), cluster.workers_network()];
    if name != cluster.plan.control_plane() {
        sides.reverse();
    }
    let (near, far) = (gateway.subnet_on(&sides[0]).await?.addr(), gateway.subnet_on(&sides[1]).await?.trunc());
    let (address, script) = (node.address().await?, format!("FAR={FAR_END}\n{LINK}"));

    gateway.shell(&script, &[&gateway_end, &id, &address.to_string(), GATEWAY_MAC, NODE_MAC]).await?;
    let rule = r#"ip rule delete iif "$1" 2>/dev/null || true; ip rule add iif "$1" lookup "$2""#;
    gateway.shell(rule, &[&gateway_end, TABLE]).await?;
    deliver(cluster, Ipv4Net::from(address), name).await?;

    node.shell(&script, &[TUNNEL, &id, &near.to_string(), NODE_MAC, GATEWAY_MAC]).await?;
    node.run(&[
        "ip",
        "route",
        "add",
        &far.to_string(),
        "via",
        FAR_END,
        "dev",
        TUNNEL,
        "onlink",
        "src",
        &address.to_string(),
    ])
    .await?;
    // Calico's VXLAN device is tied to eth0, so its packets would pass that route by. A change of
    // mark has the kernel route them again, without the tie. Felix and kube-proxy use higher bits.
    let chain =
        format!("chain again {{ type route hook output priority -150; ip daddr {far} meta mark set meta mark | 1; }}");
    node.set_table("nodeproof-tunnel", &chain).await
}

/// Has the gateway send a range down a node's tunnel.
pub(crate) async fn deliver(cluster: &Cluster, range: Ipv4Net, name: &str) -> Result<()> {
    let (_, link) = link(cluster, name);
    let route = ["ip", "route", "replace", &range.to_string(), "via", FAR_END, "dev", &link, "onlink", "table", TABLE];
    gateway(cluster).run(&route).await.map(drop)
}

/// The next hop from one node to the pods of another, as `ip route` takes it, if there is one.
pub(crate) fn next_hop(cluster: &Cluster, from: &str, to: &str, address: Ipv4Addr) -> Option<String> {
    let control_plane = cluster.plan.control_plane();
    match cluster.plan.topology {
        Topology::Split { exposure } if (from == control_plane) != (to == control_plane) => {
            (exposure == Exposure::Full).then(|| format!("via {FAR_END} dev {TUNNEL} onlink"))
        }
        _ => Some(format!("via {address}")),
    }
}
