//! A pod gets the right answer from its resolver, the DNS Service and each of its endpoints.

use std::{net::IpAddr, time::Duration};

use nodeproof_agent::Task;
use nodeproof_model::{Path, Protocol};

use super::api;
use crate::{
    Seen,
    channel::Check,
    lab::{Lab, Station},
    poll::until,
    services,
};

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station) -> Seen {
    let (name, expect) = (api_name(lab, station), Some(api::service_address(lab.client).await?.ip()));
    // Read again, and not taken from the prerequisite: endpoints come and go, and so may the Service.
    let dns = until(Duration::ZERO, "reading the DNS Service", || services::cluster_dns(lab.client)).await?;
    let mut seen = Vec::new();
    let mut servers: Vec<(Path, Option<IpAddr>, Option<String>)> = vec![(Path::DnsResolver, None, None)];
    match &dns.end {
        Ok(dns) => {
            servers.push((Path::DnsService, Some(dns.service), None));
            servers.extend(dns.endpoints.iter().map(|(ip, node)| (Path::DnsEndpoint, Some(*ip), node.clone())));
        }
        Err(_) => seen.push(dns.observe(Path::DnsEndpoints, services::DNS_SERVICE, |_| String::new())),
    }

    let mut checks = Vec::new();
    for (path, server, target_node) in servers {
        for protocol in Protocol::BOTH {
            let task = Task::Dns { server: server.map(|ip| (ip, 53).into()), protocol, name: name.clone(), expect };
            checks.push(Check { path, target_node: target_node.clone(), task });
        }
    }
    let like_glibc = |path, name: &str, expect| {
        Check::new(path, Task::Dns { server: None, protocol: Protocol::Udp, name: name.to_owned(), expect })
    };
    let (service, _) = station.service.as_ref().map_err(Clone::clone)?;
    checks.push(like_glibc(Path::DnsSearchPath, &station.server.name, services::cluster_ip(service)));
    checks.extend(lab.options.resolve.iter().map(|name| like_glibc(Path::DnsOutside, name, None)));
    seen.extend(station.run(lab, checks).await?);
    Ok(seen)
}

/// The API Service's absolute name. A partly qualified one would test the resolver's habits, not DNS.
pub(crate) fn api_name(lab: &Lab, station: &Station) -> String {
    format!("kubernetes.default.svc.{}.", cluster_domain(&lab.namespace, &station.info.search))
}

/// The kubelet tells pods the cluster's domain in their search path.
fn cluster_domain<'a>(namespace: &str, search: &'a [String]) -> &'a str {
    let prefix = format!("{namespace}.svc.");
    search.iter().find_map(|domain| domain.strip_prefix(&prefix)).unwrap_or("cluster.local").trim_end_matches('.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_cluster_domain_is_honoured() {
        let search = ["corp.test", "ns.svc.k8s.corp.test.", "svc.k8s.corp.test"].map(String::from);
        assert_eq!(cluster_domain("ns", &search), "k8s.corp.test");
        assert_eq!(cluster_domain("ns", &[]), "cluster.local");
    }
}
