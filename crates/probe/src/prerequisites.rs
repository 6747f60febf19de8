//! What the cluster has to report before any probe is worth trying. Only reads.

use std::time::Duration;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Node, Pod},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, Path, ProbeError};

use crate::{
    Options, Seen,
    mirror::Mirror,
    nodes, pods,
    poll::{Unmet, read, until},
    services, skip,
};

const SCALED_TO_ZERO: &str = "its Deployment is scaled to zero";

pub(crate) async fn node_ready(all: &Mirror<Node>, name: &str, limit: Duration, options: &Options) -> Seen {
    let polled = all.until(limit, "reading the node", || async {
        let node = all.get(name).await?.and_then(|mut found| found.pop());
        let node = node.ok_or_else(|| ErrorKind::NotFound.error("the node has not registered"))?;
        nodes::is_ready(&node).map_err(|error| match !options.promised && is_lost(&node, options) {
            true => Unmet::Final(error),
            false => options.ruled_out.settle(name, error),
        })
    });
    Ok(vec![polled.await?.observe(Path::NodeCondition, name, |()| "Ready".to_owned())])
}

/// Whether its kubelet has fallen silent, or it has had all the time that it would be given.
fn is_lost(node: &Node, options: &Options) -> bool {
    nodes::condition(node, "Ready").is_some_and(|ready| {
        let age = ready.last_transition_time.as_ref().map(|time| Timestamp::now().duration_since(time.0));
        let age = age.and_then(|age| Duration::try_from(age).ok());
        ready.status == "Unknown" || age.is_some_and(|age| age > options.deadlines.prerequisites)
    })
}

pub(crate) async fn dns_ready(client: &Client, limit: Duration, promised: bool) -> Seen {
    let start = tokio::time::Instant::now();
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
    if let Some(error) = polled.end.as_ref().err().filter(|error| !promised && is_off(error)) {
        return Err(skip(format!("{}, so only the pods' own resolver is asked", error.message)));
    }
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

/// A cluster may rightly have no default class, so its absence is a skip and is not waited out.
pub(crate) async fn default_class(client: &Client) -> Seen<StorageClass> {
    let (api, all) = (Api::<StorageClass>::all(client.clone()), ListParams::default());
    let is_default = |class: &StorageClass| {
        class.annotations().get("storageclass.kubernetes.io/is-default-class").is_some_and(|value| value == "true")
    };
    let classes = read("listing StorageClasses", || api.list(&all)).await?.into_iter().filter(is_default);
    // Of several defaults, Kubernetes takes the newest.
    classes.max_by_key(ResourceExt::creation_timestamp).ok_or_else(|| skip("the cluster has no default StorageClass"))
}
