//! Each cluster's own Docker network.

use std::{collections::HashMap, net::Ipv4Addr};

use anyhow::{Result, bail};
use bollard::{
    models::{Ipam, IpamConfig, NetworkCreateRequest},
    query_parameters::ListNetworksOptions,
};
use ipnet::Ipv4Net;

use crate::{Cluster, Engine, Node, OWNER_LABEL};

const NODE_RANGES: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(172, 28, 0, 0), 14);
const MTU_OPTION: &str = "com.docker.network.driver.mtu";

/// Makes the network on the first /24 that neither the engine nor this machine routes.
pub async fn create(cluster: &Cluster) -> Result<Ipv4Net> {
    let networks = cluster.engine.docker.list_networks(None).await?;
    let subnets = networks.iter().flat_map(|network| network.ipam.as_ref()?.config.as_ref()).flatten();
    let mut taken: Vec<Ipv4Net> = subnets.filter_map(|config| config.subnet.as_ref()?.parse().ok()).collect();
    if cluster.engine.network_namespace.is_none() {
        taken.extend(routes(&std::fs::read_to_string("/proc/net/route").unwrap_or_default()));
    }
    // Inside another container, the default bridge's MTU is how the user says what fits.
    let bridge = networks.iter().find(|network| network.name.as_deref() == Some("bridge"));
    let mtu = bridge.and_then(|bridge| bridge.options.as_ref()?.get(MTU_OPTION));

    for subnet in free(&taken) {
        let config = IpamConfig { subnet: Some(subnet.to_string()), ..Default::default() };
        let request = NetworkCreateRequest {
            name: cluster.network(),
            driver: Some("bridge".to_owned()),
            ipam: Some(Ipam { config: Some(vec![config]), ..Default::default() }),
            options: mtu.map(|mtu| HashMap::from([(MTU_OPTION.to_owned(), mtu.clone())])),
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

fn free(taken: &[Ipv4Net]) -> impl Iterator<Item = Ipv4Net> {
    let subnets = NODE_RANGES.subnets(24).into_iter().flatten();
    subnets.filter(|subnet| taken.iter().all(|other| !other.contains(subnet) && !subnet.contains(other)))
}

/// The destinations in Linux's `/proc/net/route`, less the default route and a VPN's halves of it.
fn routes(table: &str) -> Vec<Ipv4Net> {
    let route = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let address =
            |index: usize| Some(Ipv4Addr::from(u32::from_str_radix(fields.get(index)?, 16).ok()?.to_ne_bytes()));
        Ipv4Net::with_netmask(address(1)?, address(7)?).ok()
    };
    table.lines().filter_map(route).filter(|route| route.prefix_len() >= 8).collect()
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
        let mut taken = routes(table);
        assert_eq!(taken, ["172.28.0.0/16".parse().unwrap()]);
        taken.push("172.29.0.128/25".parse().unwrap());
        assert_eq!(free(&taken).next(), "172.29.1.0/24".parse().ok());
        assert_eq!(free(&["172.16.0.0/12".parse().unwrap()]).next(), None);
    }
}
