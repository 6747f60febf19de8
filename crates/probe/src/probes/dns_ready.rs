//! The cluster's DNS Service has a ready endpoint.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{Api, Client, api::ListParams};
use nodeproof_model::{ErrorKind, ProbeError};

use crate::{
    declaration::*,
    pods,
    poll::{Unmet, until},
    services, skip,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::DnsReady,
    proves: "the cluster's DNS Service has ready endpoints",
    layer: 40,
    advice: "Look at the DNS Service, its pods' logs and upstream, and rules for port 53.",
    paths: &[(
        &[Path::DnsEndpoints],
        "The DNS Service has a ready endpoint. Skipped where [someone else's \
             cluster](any-cluster.md#what-real-clusters-have) has no such Service, or has scaled it to zero",
    )],
    permissions: &[
        (&["list"], "", "services", Scope::In("kube-system")),
        (&["list"], "discovery.k8s.io", "endpointslices", Scope::In("kube-system")),
    ],
    run: Run::Once(|cluster| Box::pin(probe(cluster)), Some(services::DNS_LABEL)),
    ..USUAL
};

const SCALED_TO_ZERO: &str = "its Deployment is scaled to zero";

async fn probe(cluster: &Cluster) -> Seen {
    let (client, limit, start) = (&cluster.client, cluster.time_left(), tokio::time::Instant::now());
    let polled = until(limit, "reading the DNS Service", || async {
        match services::cluster_dns(client).await {
            // A cluster that is starting is spared these requests.
            Err(Unmet::Pending(error)) if start.elapsed() > Duration::from_secs(2).min(limit / 2) => {
                // Without leave to look, the deadline decides.
                Err(match hopeless_dns(client).await.unwrap_or_default() {
                    Some(why) => Unmet::Final(error.kind.error(format!("{}: {why}", error.message))),
                    None => Unmet::Pending(error),
                })
            }
            outcome => outcome,
        }
    });
    let polled = polled.await?;
    // A provider's resolver may have taken its place. If none has, the `dns` probe fails.
    let is_off = |error: &ProbeError| error.kind == ErrorKind::NotFound || error.message.ends_with(SCALED_TO_ZERO);
    if let Some(error) = polled.end.as_ref().err().filter(|error| !cluster.options.promised && is_off(error)) {
        return Err(skip(format!("{}, so only the pods' own resolver is asked", error.message)));
    }
    cluster.has_dns_service.store(true, Relaxed);
    Ok(vec![polled.observe(Path::DnsEndpoints, services::DNS_SERVICE, |dns| {
        nodeproof_model::text::count(dns.endpoints.len(), "ready endpoint")
    })])
}

/// Why no DNS pod is going to become ready, if that is plain.
async fn hopeless_dns(client: &Client) -> kube::Result<Option<String>> {
    let of_dns = ListParams::default().labels(services::DNS_LABEL);
    let deployments = Api::<Deployment>::namespaced(client.clone(), "kube-system").list(&of_dns).await?.items;
    let is_off = |deployment: &Deployment| deployment.spec.as_ref().and_then(|spec| spec.replicas) == Some(0);
    if !deployments.is_empty() && deployments.iter().all(is_off) {
        return Ok(Some(SCALED_TO_ZERO.to_owned()));
    }
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system").list(&of_dns).await?.items;
    Ok(pods.first().filter(|_| pods.iter().all(pods::keeps_crashing)).map(pods::state))
}
