//! Services and their EndpointSlices.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_agent::PORT;
use nodeproof_model::{ErrorKind, ProbeError, Protocol};
use serde_json::{Value, json};

use crate::{pods::POD_LABEL, poll::Unmet};

pub(crate) const DNS_SERVICE: &str = "kube-system/kube-dns";
pub(crate) const DNS_LABEL: &str = "k8s-app=kube-dns";

/// A NodePort Service in front of the pod of the same name.
pub(crate) fn service(pod: &str) -> Value {
    let ports = Protocol::BOTH.map(|protocol| {
        let protocol = protocol.to_string();
        json!({ "name": protocol.to_lowercase(), "protocol": protocol, "port": PORT })
    });
    json!({ "metadata": { "name": pod }, "spec": { "type": "NodePort", "selector": { POD_LABEL: pod }, "ports": ports } })
}

pub(crate) fn cluster_ip(service: &Service) -> Option<IpAddr> {
    service.spec.as_ref()?.cluster_ip.as_ref()?.parse().ok()
}

/// The ClusterIP with the Service's first port.
pub(crate) fn address(service: &Service) -> Option<SocketAddr> {
    let port = service.spec.as_ref()?.ports.as_ref()?.first()?.port;
    Some((cluster_ip(service)?, port.try_into().ok()?).into())
}

pub(crate) fn node_port(service: &Service, protocol: Protocol) -> Option<u16> {
    let ports = service.spec.as_ref()?.ports.as_ref()?;
    ports.iter().find(|port| port.protocol == Some(protocol.to_string()))?.node_port?.try_into().ok()
}

pub(crate) async fn slices(client: &Client, service: &Service) -> kube::Result<Vec<EndpointSlice>> {
    let api = Api::<EndpointSlice>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
    let selector = format!("kubernetes.io/service-name={}", service.name_any());
    Ok(api.list(&ListParams::default().labels(&selector)).await?.items)
}

/// The ready endpoints in slices that this very Service owns. A namesake's slices are stale.
fn ready_endpoints<'a>(service: &'a Service, slices: &'a [EndpointSlice]) -> impl Iterator<Item = &'a Endpoint> {
    let owned = |slice: &&EndpointSlice| {
        slice.owner_references().iter().any(|owner| Some(&owner.uid) == service.metadata.uid.as_ref())
    };
    // An unknown readiness counts as ready, as it does for kube-proxy.
    let ready = |endpoint: &&Endpoint| endpoint.conditions.as_ref().and_then(|state| state.ready) != Some(false);
    slices.iter().filter(owned).flat_map(|slice| &slice.endpoints).filter(ready)
}

pub(crate) fn lists_pod(service: &Service, slices: &[EndpointSlice], pod_uid: &str) -> Result<(), ProbeError> {
    let is_pod = |endpoint: &Endpoint| endpoint.target_ref.as_ref().and_then(|pod| pod.uid.as_deref()) == Some(pod_uid);
    if ready_endpoints(service, slices).any(is_pod) {
        return Ok(());
    }
    Err(ErrorKind::NotReady.error("no EndpointSlice of the Service lists this run's pod as ready"))
}

pub(crate) struct ClusterDns {
    pub service: IpAddr,
    /// Each with the node that it is on.
    pub endpoints: Vec<(IpAddr, Option<String>)>,
}

pub(crate) async fn cluster_dns(client: &Client) -> Result<ClusterDns, Unmet> {
    let api = Api::<Service>::namespaced(client.clone(), "kube-system");
    let services = api.list(&ListParams::default().labels(DNS_LABEL)).await?;
    let found = services.iter().find_map(|service| Some((service, cluster_ip(service)?)));
    let (service, address) =
        found.ok_or_else(|| Unmet::Final(ErrorKind::NotFound.error("the cluster has no DNS Service")))?;
    let slices = slices(client, service).await?;
    let endpoints: Vec<_> = ready_endpoints(service, &slices)
        .filter_map(|endpoint| Some((endpoint.addresses.first()?.parse().ok()?, endpoint.node_name.clone())))
        .collect();
    if endpoints.is_empty() {
        return Err(ErrorKind::NotReady.error("the DNS Service has no ready endpoint").into());
    }
    Ok(ClusterDns { service: address, endpoints })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(owner: &str, pod: &str, ready: bool) -> bool {
        let service = serde_json::from_value(json!({ "metadata": { "name": "s", "uid": "this-service" } })).unwrap();
        let slice = json!({
            "metadata": { "ownerReferences": [{ "apiVersion": "v1", "kind": "Service", "name": "s", "uid": owner }] },
            "addressType": "IPv4",
            "endpoints": [{ "addresses": ["192.0.2.1"], "conditions": { "ready": ready }, "targetRef": { "uid": pod } }],
        });
        lists_pod(&service, &[serde_json::from_value(slice).unwrap()], "this-pod").is_ok()
    }

    #[test]
    fn a_stale_slice_is_never_trusted() {
        assert!(listed("this-service", "this-pod", true));
        assert!(!listed("earlier-service", "this-pod", true));
        assert!(!listed("this-service", "earlier-pod", true));
        assert!(!listed("this-service", "this-pod", false));
    }
}
