//! Each cluster's own Docker network.

use std::{collections::HashMap, net::Ipv4Addr};

use anyhow::{Context, Result};
use bollard::{
    models::{Ipam, IpamConfig, NetworkCreateRequest},
    query_parameters::ListNetworksOptions,
};
use ipnet::Ipv4Net;

use crate::{Cluster, Engine, Node, OWNER_LABEL, optional};

/// On each network: its cluster's pod and Service ranges, for those who share the engine and not the leases.
const RANGES_LABEL: &str = "nodeproof.ranges";
const MTU_OPTION: &str = "com.docker.network.driver.mtu";

/// A route of this machine.
#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub interface: String,
    pub range: Ipv4Net,
}

/// The engine's networks by name, once for each of their subnets.
pub async fn subnets(engine: &Engine) -> Result<Vec<(String, Ipv4Net)>> {
    let mut subnets = Vec::new();
    for network in engine.docker.list_networks(None).await? {
        let (name, configs) = (network.name.unwrap_or_default(), network.ipam.and_then(|ipam| ipam.config));
        subnets.extend(
            configs.into_iter().flatten().filter_map(|config| Some((name.clone(), config.subnet?.parse().ok()?))),
        );
    }
    Ok(subnets)
}

/// The ranges that clusters on the engine have, whoever made them, by the name of a network of theirs.
pub async fn cluster_ranges(engine: &Engine) -> Result<Vec<(String, Ipv4Net)>> {
    let mut ranges = Vec::new();
    for network in engine.docker.list_networks(None).await? {
        let listed = network.labels.and_then(|mut labels| labels.remove(RANGES_LABEL)).unwrap_or_default();
        let name = network.name.unwrap_or_default();
        ranges.extend(listed.split(',').filter_map(|range| Some((name.clone(), range.parse().ok()?))));
    }
    Ok(ranges)
}

/// Makes the cluster's network, or its two.
pub async fn create(cluster: &Cluster) -> Result<()> {
    // Inside another container, the default bridge's MTU is how the user says what fits.
    let bridge = optional(cluster.engine.docker.inspect_network("bridge", None).await)?;
    let mtu = bridge.and_then(|bridge| bridge.options?.remove(MTU_OPTION));
    let mut labels = cluster.labels();
    labels.insert(RANGES_LABEL.to_owned(), format!("{},{}", cluster.plan.pod_range, cluster.plan.service_range));

    for (name, subnet) in [cluster.network(), cluster.workers_network()].into_iter().zip(&cluster.plan.node_ranges) {
        let config = IpamConfig { subnet: Some(subnet.to_string()), ..Default::default() };
        let request = NetworkCreateRequest {
            name,
            driver: Some("bridge".to_owned()),
            ipam: Some(Ipam { config: Some(vec![config]), ..Default::default() }),
            options: mtu.as_ref().map(|mtu| HashMap::from([(MTU_OPTION.to_owned(), mtu.clone())])),
            labels: Some(labels.clone()),
            ..Default::default()
        };
        let docker = cluster.engine.docker.clone();
        let created = cluster.creating.spawn(async move { docker.create_network(request).await }).await?;
        created.with_context(|| format!("making a network on {subnet}"))?;
    }
    Ok(())
}

/// The destinations in Linux's `/proc/net/route`, less the default route and a VPN's halves of it.
pub fn routes(table: &str) -> Vec<Route> {
    let route = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let address =
            |index: usize| Some(Ipv4Addr::from(u32::from_str_radix(fields.get(index)?, 16).ok()?.to_ne_bytes()));
        Some(Route { range: Ipv4Net::with_netmask(address(1)?, address(7)?).ok()?, interface: fields[0].to_owned() })
    };
    table.lines().filter_map(route).filter(|route| route.range.prefix_len() >= 8).collect()
}

pub(crate) async fn labelled(engine: &Engine, label: &str) -> Result<Vec<String>> {
    let filters = Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]));
    let networks = engine.docker.list_networks(Some(ListNetworksOptions { filters })).await?;
    Ok(networks.into_iter().filter_map(|network| network.name).collect())
}

/// Whether any cluster of ours, whole or in part, is on the engine.
pub async fn any_cluster(engine: &Engine) -> Result<bool> {
    Ok(!labelled(engine, OWNER_LABEL).await?.is_empty())
}

/// Drops what is still addressed to a Service after translation, which would else leave by the default route.
pub async fn contain_services(cluster: &Cluster, node: &Node) -> Result<()> {
    let range = cluster.plan.service_range;
    let chain = format!("chain leaving {{ type filter hook postrouting priority 200; ip daddr {range} drop; }}");
    node.set_table("nodeproof-services", &chain).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_routes_are_no_obstacle() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                     eth0 00000000 010011AC 0003 0 0 0 00000000\n\
                     tun0 00000080 00000000 0003 0 0 0 00000080\n\
                     tun0 00001CAC 00000000 0001 0 0 0 0000FFFF\n";
        assert_eq!(routes(table), [Route { interface: "tun0".into(), range: "172.28.0.0/16".parse().unwrap() }]);
    }
}
