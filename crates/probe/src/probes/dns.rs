//! A pod gets the right answer from its resolver, the DNS Service and each of its endpoints.

use std::{net::SocketAddr, time::Duration};

use nodeproof_agent::Task;
use nodeproof_model::{Observation, Path, ProbeError, Protocol};
use tokio::{sync::Mutex, time::Instant};

use super::api;
use crate::{
    Seen,
    channel::Check,
    lab::{Lab, Station},
    poll::until,
    services::{self, ClusterDns},
};

/// A large cluster has more endpoints than this. Its nodes then share them out.
const MOST_ENDPOINTS: usize = 8;
const FRESH: Duration = Duration::from_secs(3);

type Found = Seen<Option<Result<ClusterDns, ProbeError>>>;

/// The DNS Service as it was a moment ago. Endpoints come and go, and so may the Service.
pub(crate) struct Servers {
    has_service: bool,
    last: Mutex<Option<(Instant, Found)>>,
}

impl Servers {
    pub fn new(has_service: bool) -> Servers {
        Servers { has_service, last: Mutex::default() }
    }

    pub async fn get(&self, lab: &Lab<'_>) -> Found {
        let mut last = self.last.lock().await;
        match &*last {
            _ if !self.has_service => Ok(None),
            Some((at, found)) if at.elapsed() < FRESH => found.clone(),
            _ => {
                let found =
                    until(Duration::ZERO, "reading the DNS Service", || services::cluster_dns(lab.client)).await;
                last.insert((Instant::now(), found.map(|polled| Some(polled.end)))).1.clone()
            }
        }
    }
}

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station, dns: impl Future<Output = Found>, place: usize) -> Seen {
    let (address, dns) = tokio::try_join!(api::service_address(lab), dns)?;
    let (name, expect, mut seen) = (api_name(lab, station), Some(address.ip()), Vec::new());
    let mut servers: Vec<(Path, Option<SocketAddr>, Option<String>)> = vec![(Path::DnsResolver, None, None)];
    match dns {
        Some(Ok(ClusterDns { service, mut endpoints })) => {
            servers.push((Path::DnsService, Some((service, services::DNS_PORT).into()), None));
            if endpoints.len() > MOST_ENDPOINTS {
                let first = place * MOST_ENDPOINTS % endpoints.len();
                endpoints.rotate_left(first);
                endpoints.truncate(MOST_ENDPOINTS);
            }
            servers.extend(endpoints.into_iter().map(|(server, node)| (Path::DnsEndpoint, Some(server), node)));
        }
        Some(Err(error)) => seen.push(Observation::new(Path::DnsEndpoints, services::DNS_SERVICE, Err(error))),
        None => {}
    }

    let mut checks = Vec::new();
    for (path, server, target_node) in servers {
        for protocol in Protocol::BOTH {
            let task = Task::Dns { server, protocol, name: name.clone(), expect };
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
