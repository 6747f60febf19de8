//! The routed network: the reference CNI plugins, and a static route to every other node's pods.
//!
//! It needs no image, which makes it the fallback for Calico. It enforces no NetworkPolicy.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use ipnet::Ipv4Net;
use kube::{Api, Client};
use nodeproof_host::retry;
use nodeproof_model::{Exposure, Topology};
use serde_json::json;

use crate::{BRIEF, Cluster, Node, network::split};

pub const CONFIG: &str = "/etc/cni/net.d/10-routed.conflist";
/// The configuration comes last, because that is what turns the node Ready.
const INSTALL: &str = r#"printf %s "$1" | ip -batch -
    printf %s "$2" | nft -f -
    printf %s "$3" | sed "s/\"MTU\"/$(sort -n /sys/class/net/eth*/mtu | head -n 1)/" >"$4.new"
    mv "$4.new" "$4""#;

/// Connects the pods of every node that runs and has registered. It may be repeated after any change.
pub async fn install(cluster: &Cluster, client: &Client) -> Result<()> {
    let members = try_join_all(cluster.running_nodes().await?.into_iter().map(|node| async move {
        let Some(range) = pod_range(client, &node.name).await? else { return Ok(None) };
        anyhow::Ok(Some((node.address().await?, range, node)))
    }));
    let members: Vec<_> = members.await?.into_iter().flatten().collect();

    try_join_all(members.iter().map(|(_, range, node)| async {
        let peers = members.iter().filter(|(.., peer)| peer.name != node.name);
        let route = |(address, range, peer): &(_, Ipv4Net, Node)| {
            Some(format!("route replace {range} {}\n", split::next_hop(cluster, &node.name, &peer.name, *address)?))
        };
        // Without the last route, packets for pods that are out of reach would leave by the default one.
        let pods = cluster.plan.pod_range;
        let routes: String = peers.filter_map(route).chain([format!("route replace unreachable {pods}\n")]).collect();
        if cluster.plan.topology == (Topology::Split { exposure: Exposure::Full }) {
            split::deliver(cluster, *range, &node.name).await?;
        }
        let masquerade = format!("ip saddr {pods} ip daddr != {pods} masquerade");
        let chain = format!("chain leaving {{ type nat hook postrouting priority 110; {masquerade}; }}");
        let ipam =
            json!({ "type": "host-local", "ranges": [[{ "subnet": *range }]], "routes": [{ "dst": "0.0.0.0/0" }] });
        let portmap = json!({ "type": "portmap", "capabilities": { "portMappings": true } });
        let plugins = [json!({ "type": "ptp", "mtu": "MTU", "ipam": ipam }), portmap];
        let list = json!({ "cniVersion": "1.0.0", "name": "routed", "plugins": plugins });
        node.shell(INSTALL, &[&routes, &Node::table("nodeproof-routed", &chain), &list.to_string(), CONFIG]).await
    }))
    .await
    .map(drop)
}

async fn pod_range(client: &Client, name: &str) -> Result<Option<Ipv4Net>> {
    let api = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone());
    retry(BRIEF, &format!("waiting for the pod range of {name}"), || async {
        let Some(node) = api.get_opt(name).await? else { return Ok(None) };
        Ok(Some(node.spec.and_then(|spec| spec.pod_cidr).context("it has none")?.parse()?))
    })
    .await
}
