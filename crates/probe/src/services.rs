//! Services and their EndpointSlices.

use std::net::{IpAddr, SocketAddr};

use k8s_openapi::api::{
    core::v1::Service,
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, ProbeError, Protocol};

use crate::poll::Unmet;

pub(crate) const DNS_SERVICE: &str = "kube-system/kube-dns";
pub(crate) const DNS_PORT: u16 = 53;
pub(crate) const DNS_LABEL: &str = "k8s-app=kube-dns";
pub(crate) const NAME_LABEL: &str = "kubernetes.io/service-name";

pub(crate) fn cluster_ips(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.spec.iter().flat_map(|spec| spec.cluster_ips.iter().flatten()).filter_map(|address| address.parse().ok())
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

async fn slices(client: &Client, service: &Service) -> kube::Result<Vec<EndpointSlice>> {
    let api = Api::<EndpointSlice>::namespaced(client.clone(), &service.namespace().unwrap_or_default());
    let selector = format!("{NAME_LABEL}={}", service.name_any());
    Ok(api.list(&ListParams::default().labels(&selector)).await?.items)
}

pub(crate) fn owns(service: &Service, slice: &EndpointSlice) -> bool {
    slice.owner_references().iter().any(|owner| Some(&owner.uid) == service.metadata.uid.as_ref())
}

/// The ready endpoints in slices that this very Service owns. A namesake's slices are stale.
fn ready_endpoints<'a>(
    service: &'a Service,
    slices: impl IntoIterator<Item = &'a EndpointSlice>,
) -> impl Iterator<Item = &'a Endpoint> {
    // An unknown readiness counts as ready, as it does for kube-proxy.
    let ready = |endpoint: &&Endpoint| endpoint.conditions.as_ref().and_then(|state| state.ready) != Some(false);
    slices.into_iter().filter(|slice| owns(service, slice)).flat_map(|slice| &slice.endpoints).filter(ready)
}

pub(crate) fn lists_pod<'a>(
    service: &'a Service,
    slices: impl IntoIterator<Item = &'a EndpointSlice>,
    pod_uid: &str,
) -> Result<(), ProbeError> {
    let is_pod = |endpoint: &Endpoint| endpoint.target_ref.as_ref().and_then(|pod| pod.uid.as_deref()) == Some(pod_uid);
    if ready_endpoints(service, slices).any(is_pod) {
        return Ok(());
    }
    Err(ErrorKind::NotReady.error("no EndpointSlice of the Service lists this run's pod as ready"))
}

#[derive(Clone)]
pub(crate) struct ClusterDns {
    pub service: IpAddr,
    /// Each with the node that it is on.
    pub endpoints: Vec<(SocketAddr, Option<String>)>,
}

pub(crate) async fn cluster_dns(client: &Client) -> Result<ClusterDns, Unmet> {
    let api = Api::<Service>::namespaced(client.clone(), "kube-system");
    let mut services = api.list(&ListParams::default().labels(DNS_LABEL)).await?.items;
    // NodeLocal DNS adds a second one, for its own use.
    services.sort_by_key(|service| service.name_any().ends_with("-upstream"));
    let found = services.iter().find_map(|service| Some((service, cluster_ip(service)?)));
    let (service, address) =
        found.ok_or_else(|| Unmet::Final(ErrorKind::NotFound.error("the cluster has no DNS Service")))?;
    let endpoints = dns_endpoints(service, &slices(client, service).await?);
    if endpoints.is_empty() {
        return Err(ErrorKind::NotReady.error("the DNS Service has no ready endpoint").into());
    }
    Ok(ClusterDns { service: address, endpoints })
}

/// A server may listen on another port than its Service's, such as one that needs no privilege.
fn dns_endpoints(service: &Service, slices: &[EndpointSlice]) -> Vec<(SocketAddr, Option<String>)> {
    let of_slice = |slice| {
        ready_endpoints(service, [slice]).filter_map(move |endpoint| {
            let udp = slice.ports.iter().flatten().find(|port| port.protocol.as_deref() == Some("UDP"));
            let port = udp.and_then(|port| port.port?.try_into().ok()).unwrap_or(DNS_PORT);
            Some((SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, port), endpoint.node_name.clone()))
        })
    };
    slices.iter().flat_map(of_slice).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed(owner: &str, pod: &str, ready: bool) -> bool {
        let service = serde_json::from_value(json!({ "metadata": { "name": "s", "uid": "this-service" } })).unwrap();
        let slice = json!({
            "metadata": { "ownerReferences": [{ "apiVersion": "v1", "kind": "Service", "name": "s", "uid": owner }] },
            "addressType": "IPv4",
            "endpoints": [{ "addresses": ["192.0.2.1"], "conditions": { "ready": ready }, "targetRef": { "uid": pod } }],
        });
        lists_pod(&service, [&serde_json::from_value(slice).unwrap()], "this-pod").is_ok()
    }

    #[test]
    fn a_dns_server_is_asked_on_its_own_port() {
        let service = serde_json::from_value(json!({ "metadata": { "uid": "dns" } })).unwrap();
        let slice = json!({
            "metadata": { "ownerReferences": [{ "uid": "dns" }] },
            "ports": [{ "protocol": "TCP", "port": 9153 }, { "protocol": "UDP", "port": 1053 }],
            "endpoints": [{ "addresses": ["192.0.2.1"] }],
        });
        let found = dns_endpoints(&service, &[serde_json::from_value(slice).unwrap()]);
        assert_eq!(found, [("192.0.2.1:1053".parse().unwrap(), None)]);
    }

    #[test]
    fn a_stale_slice_is_never_trusted() {
        assert!(listed("this-service", "this-pod", true));
        assert!(!listed("earlier-service", "this-pod", true));
        assert!(!listed("this-service", "earlier-pod", true));
        assert!(!listed("this-service", "this-pod", false));
    }
}
