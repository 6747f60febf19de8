//! Each cluster's own Docker network.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bollard::models::{Ipam, IpamConfig, NetworkCreateRequest};

use crate::{Cluster, Node, docker::networks::RANGES_LABEL, optional};

const MTU_OPTION: &str = "com.docker.network.driver.mtu";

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

/// Drops what is still addressed to a Service after translation, which would else leave by the default route.
pub async fn contain_services(cluster: &Cluster, node: &Node) -> Result<()> {
    let range = cluster.plan.service_range;
    let chain = format!("chain leaving {{ type filter hook postrouting priority 200; ip daddr {range} drop; }}");
    node.set_table("nodeproof-services", &chain).await
}
