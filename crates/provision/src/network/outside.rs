//! A container beside the workers that is no node, so that traffic can leave the cluster without leaving the engine.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bollard::{
    models::{ContainerCreateBody, EndpointIpamConfig, EndpointSettings, HostConfig, NetworkingConfig},
    query_parameters::UploadToContainerOptions,
};
use nodeproof_agent::{PATH_IN_IMAGE, PORT};
use nodeproof_host::within;

use crate::{BRIEF, Cluster, docker::agent::Agent};

/// Makes the container unless it is running, and gives the address at which it accepts connections.
///
/// It has the last address of its network, which no node is given while another is free.
pub async fn serve(cluster: &Cluster, agent: Agent) -> Result<SocketAddr> {
    let node = cluster.engine.node(&format!("{}-outside", cluster.plan.cluster));
    let address = cluster.plan.node_ranges.last().and_then(|range| range.hosts().next_back());
    let address = address.context("the workers' network has no range on record")?;
    // Docker counts the addresses of a /64 in 64 bits, and so cannot give out the very last.
    let ipv6 = cluster.plan.ipv6.and_then(|ranges| ranges.nodes.hosts().nth_back(1));
    let start = async {
        if node.is_running().await? {
            return Ok(());
        }
        cluster.remove_if_there(&node.name).await?;
        let fixed = EndpointIpamConfig {
            ipv4_address: Some(address.to_string()),
            ipv6_address: ipv6.map(|it| it.to_string()),
            ..Default::default()
        };
        let endpoint = EndpointSettings { ipam_config: Some(fixed), ..Default::default() };
        let body = ContainerCreateBody {
            // Any image would do, and the engine is sure to have this one.
            image: node.docker.inspect_container(&cluster.plan.control_plane(), None).await?.image,
            entrypoint: Some(vec![PATH_IN_IMAGE.to_owned(), "serve".to_owned()]),
            user: Some("65532".to_owned()),
            stop_signal: Some("SIGTERM".to_owned()),
            host_config: Some(HostConfig { network_mode: Some(cluster.workers_network()), ..Default::default() }),
            networking_config: Some(NetworkingConfig {
                endpoints_config: Some([(cluster.workers_network(), endpoint)].into()),
            }),
            ..Default::default()
        };
        cluster.create_container(&node.name, body).await?;
        let (root, layer) = (
            UploadToContainerOptions { path: "/".to_owned(), ..Default::default() },
            agent.layer(cluster.engine.architecture())?,
        );
        let archive = nodeproof_host::blocking(move || {
            let mut bytes = Vec::new();
            std::io::Read::read_to_end(&mut layer.finish()?, &mut bytes)?;
            Ok(bytes)
        });
        node.docker.upload_to_container(&node.name, Some(root), bollard::body_full(archive.await?.into())).await?;
        Ok(node.docker.start_container(&node.name, None).await?)
    };
    within(BRIEF, &format!("starting {}", node.name), start).await?;
    let used = cluster.plan.in_use(address.into(), ipv6.map(Into::into));
    Ok(SocketAddr::new(*used.first().context("the cluster has no family")?, PORT))
}
