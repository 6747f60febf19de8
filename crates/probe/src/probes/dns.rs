//! A pod gets the right answer from its resolver, the DNS Service and each of its endpoints.

use std::{
    net::SocketAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use kube::ResourceExt;
use nodeproof_agent::Task;
use nodeproof_model::{Observation, Outcome, ProbeError, Protocol};
use serde_json::json;
use tokio::{sync::Mutex, time::Instant};

use super::service;
use crate::{
    check::ENOUGH,
    cluster::Role,
    declaration::*,
    poll::until,
    services::{self, ClusterDns},
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Dns,
    proves: "a pod gets the right answers from every DNS server, over UDP and TCP",
    needs: &[Probe::ProxyReady, Probe::DnsReady, Probe::Scheduler],
    layer: 100,
    advice: "Look at the DNS Service, its pods' logs and upstream, and rules for port 53.",
    paths: &[
        (
            &[Path::DnsResolver, Path::DnsService, Path::DnsEndpoint],
            "`kubernetes.default.svc.DOMAIN.` over UDP and TCP; the answer must be that Service's address. The \
             domain is taken from the pod's search path. The control plane's pod does this too",
        ),
        (&[Path::DnsSearchPath], "A new Service's short name, by glibc's rules for `search` and `ndots`"),
        (&[Path::EndpointSlice, Path::DnsHeadless], "A new headless Service's name is its pod's address"),
        (&[Path::DnsOutside], "Each `--resolve` name has an address"),
    ],
    permissions: &[(&["get"], "", "services", Scope::In("default"))],
    on_control_plane: true,
    service: Some(("headless", || json!({ "clusterIP": "None" }))),
    on_peers: true,
    run: Run::FromPods(|peers| {
        let last = Arc::default();
        peers.each(|place| probe(peers.namespace, &peers.nodes[place], Arc::clone(&last), place))
    }),
    ..USUAL
};

/// A large cluster has more endpoints than this. Its nodes then share them out.
const MOST_ENDPOINTS: usize = 8;
const FRESH: Duration = Duration::from_secs(3);
/// A server that is asked a moment too early may remember for so long that there is no such name.
const NEGATIVE_CACHE: Duration = Duration::from_secs(30);

type Found = Seen<Option<Result<ClusterDns, ProbeError>>>;
pub(super) type Last = Mutex<Option<(Instant, Found)>>;

/// The DNS Service as it was a moment ago. Endpoints come and go, and so may the Service.
pub(super) async fn servers(cluster: &Cluster, last: &Last) -> Found {
    let mut last = last.lock().await;
    match &*last {
        _ if !cluster.has_dns_service.load(Relaxed) => Ok(None),
        Some((at, found)) if at.elapsed() < FRESH => found.clone(),
        _ => {
            let found = until(Duration::ZERO, "reading the DNS Service", || services::cluster_dns(&cluster.client));
            let found = found.await.map(|polled| Some(polled.end));
            last.insert((Instant::now(), found)).1.clone()
        }
    }
}

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode, last: Arc<Last>, place: usize) -> Seen {
    let (address, dns) = tokio::try_join!(namespace.api_address(), servers(&namespace.cluster, &last))?;
    let (name, expect, mut seen) = (node.api_name(namespace), Some(address.ip()), Vec::new());
    let mut servers: Vec<(Path, Option<SocketAddr>, Option<String>)> = vec![(Path::DnsResolver, None, None)];
    match dns {
        Some(Ok(ClusterDns { service, mut endpoints })) => {
            servers.push((Path::DnsService, Some((service, services::DNS_PORT).into()), None));
            // A peer has to try whichever endpoint a node to prove finds dead.
            if endpoints.len() > MOST_ENDPOINTS && node.role != Role::Peer {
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
            checks.push(Check { target_node: target_node.clone(), ..Check::new(path, task) });
        }
    }
    let mut checks = namespace.options.sample_all(checks, if node.role == Role::Subject { ENOUGH } else { 0 });
    let like_glibc = |path, name: &str, expect| {
        Check::new(path, Task::Dns { server: None, protocol: Protocol::Udp, name: name.to_owned(), expect })
    };
    let (service, _) = node.service.as_ref().map_err(Clone::clone)?;
    checks.push(like_glibc(Path::DnsSearchPath, &node.server.name, services::cluster_ip(service)));
    let outside = namespace.options.resolve.iter().map(|name| like_glibc(Path::DnsOutside, name, None));
    checks.extend(outside.map(|check| check.sampled(namespace.options.light_sampling())));
    seen.extend(node.run(namespace, checks).await?);

    // Its deadline is long, so it waits until the rest has worked.
    let headless = match node.service_of(PROBE.probe) {
        Err(Outcome::Skipped { .. }) => return Ok(seen),
        _ if seen.iter().any(|seen| !seen.worked() && seen.path != Path::DnsOutside) => return Ok(seen),
        headless => headless?,
    };
    let (_, slice) = service::published(namespace, headless.clone(), (&node.server.name, &node.server.uid)).await?;
    let ip = node.server.ips().find(|ip| ip.is_ipv4() == address.is_ipv4());
    let check = slice.worked().then(|| like_glibc(Path::DnsHeadless, &headless.name_any(), ip));
    let deadline = namespace.options.deadlines.network.saturating_add(NEGATIVE_CACHE);
    seen.extend([slice].into_iter().chain(node.run_within(deadline, namespace, check.into_iter().collect()).await?));
    Ok(seen)
}
