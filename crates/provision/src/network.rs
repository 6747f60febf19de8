//! Each cluster's own Docker network.

use std::{collections::HashMap, net::Ipv4Addr};

use anyhow::{Result, bail};
use bollard::{
    models::{Ipam, IpamConfig, NetworkCreateRequest},
    query_parameters::ListNetworksOptions,
};
use ipnet::Ipv4Net;

use crate::{Cluster, Engine, Node, OWNER_LABEL, optional};

pub const NODE_RANGES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(172, 28, 0, 0), 14);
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

/// Makes the cluster's network, or its two, and gives their subnets.
pub async fn create(cluster: &Cluster) -> Result<Vec<Ipv4Net>> {
    let mut subnets = vec![create_one(cluster, cluster.network()).await?];
    if cluster.workers_network() != cluster.network() {
        subnets.push(create_one(cluster, cluster.workers_network()).await?);
    }
    Ok(subnets)
}

/// Makes a network on the first /24 that neither the engine nor this machine routes.
async fn create_one(cluster: &Cluster, name: String) -> Result<Ipv4Net> {
    let mut taken: Vec<Ipv4Net> = subnets(&cluster.engine).await?.into_iter().map(|(_, subnet)| subnet).collect();
    if cluster.engine.network_namespace.is_none() {
        let table = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
        taken.extend(routes(&table).into_iter().map(|route| route.range));
    }
    // Inside another container, the default bridge's MTU is how the user says what fits.
    let bridge = optional(cluster.engine.docker.inspect_network("bridge", None).await)?;
    let mtu = bridge.and_then(|bridge| bridge.options?.remove(MTU_OPTION));

    for subnet in free(&taken) {
        let config = IpamConfig { subnet: Some(subnet.to_string()), ..Default::default() };
        let request = NetworkCreateRequest {
            name: name.clone(),
            driver: Some("bridge".to_owned()),
            ipam: Some(Ipam { config: Some(vec![config]), ..Default::default() }),
            options: mtu.as_ref().map(|mtu| HashMap::from([(MTU_OPTION.to_owned(), mtu.clone())])),
            labels: Some(cluster.labels()),
            ..Default::default()
        };
        let docker = cluster.engine.docker.clone();
        match cluster.creating.spawn(async move { docker.create_network(request).await }).await? {
            Ok(_) => return Ok(subnet),
            // Another run was quicker.
            Err(error) if error.to_string().contains("overlaps") => {}
            Err(error) => return Err(error.into()),
        }
    }
    bail!("every /24 of {NODE_RANGES} overlaps a Docker network or a route of this machine")
}

pub fn free(taken: &[Ipv4Net]) -> impl Iterator<Item = Ipv4Net> {
    let subnets = NODE_RANGES.subnets(24).into_iter().flatten();
    subnets.filter(|subnet| !taken.iter().any(|other| overlap(*other, *subnet)))
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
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
    fn a_subnet_is_clear_of_networks_and_routes() {
        let table = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                     eth0 00000000 010011AC 0003 0 0 0 00000000\n\
                     tun0 00000080 00000000 0003 0 0 0 00000080\n\
                     tun0 00001CAC 00000000 0001 0 0 0 0000FFFF\n";
        let mut taken: Vec<Ipv4Net> = routes(table).into_iter().map(|route| route.range).collect();
        assert_eq!(taken, ["172.28.0.0/16".parse().unwrap()]);
        taken.push("172.29.0.128/25".parse().unwrap());
        assert_eq!(free(&taken).next(), "172.29.1.0/24".parse().ok());
        assert_eq!(free(&["172.16.0.0/12".parse().unwrap()]).next(), None);
    }
}
