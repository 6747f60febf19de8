//! A pod reaches a new Service by its ClusterIP and its NodePort, and the right backend answers.

use k8s_openapi::api::core::v1::Service;
use nodeproof_agent::{PORT, SMALL_PAYLOAD};
use nodeproof_model::{Observation, Path, Protocol};

use crate::{
    Seen,
    channel::Check,
    harness,
    lab::{Lab, Role, Running, Station},
    poll::until,
    services,
};

/// Waits until the cluster has published `backend` behind its Service.
pub(crate) async fn published(lab: &Lab<'_>, service: Service, backend: &Running) -> Seen<(Service, Observation)> {
    let polled = until(lab.options.deadlines.network, "listing EndpointSlices", || async {
        Ok(services::lists_pod(&service, &services::slices(lab.client, &service).await?, &backend.uid)?)
    });
    let seen = polled.await?.observe(Path::EndpointSlice, &backend.name, |()| "lists this run's pod".to_owned());
    Ok((service, seen))
}

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station, stations: &[Station]) -> Seen {
    let (_, slice) = station.service.as_ref().map_err(Clone::clone)?;
    if slice.error.is_some() {
        return Ok(vec![slice.clone()]);
    }
    let usable = |other: &&Station| other.service.as_ref().is_ok_and(|(_, slice)| slice.error.is_none());
    let control_plane = stations.iter().filter(usable).find(|other| other.role == Role::ControlPlane);
    // The next worker round the ring, which is this one when it is alone.
    let place = stations.iter().position(|other| other.node.name == station.node.name).unwrap_or_default();
    let mut ring = stations[place + 1..].iter().chain(&stations[..place]).filter(usable);
    let neighbour = ring.find(|other| other.role != Role::ControlPlane).unwrap_or(station);

    // A second backend, on the control plane, keeps a broken neighbour from leaving this node unproved.
    let mut outward = Vec::new();
    for backend in [neighbour].into_iter().chain(control_plane) {
        outward.extend(checks(lab, Path::ClusterIp, station, backend)?);
        outward.extend(checks(lab, Path::NodePort, station, backend)?);
    }
    let inward = async {
        match control_plane {
            Some(outsider) => outsider.run(lab, checks(lab, Path::NodePort, station, station)?).await,
            None => Ok(Vec::new()),
        }
    };
    let (outward, inward) = tokio::try_join!(station.run(lab, outward), inward)?;
    Ok([vec![slice.clone()], outward, inward].concat())
}

/// Reaches the Service of `backend` by its ClusterIP, or by its NodePort on the address of `proxy`.
fn checks(lab: &Lab, path: Path, proxy: &Station, backend: &Station) -> Seen<Vec<Check>> {
    let (service, _) = backend.service.as_ref().map_err(Clone::clone)?;
    let check = |protocol| {
        let address = match path {
            Path::ClusterIp => services::cluster_ip(service).zip(Some(PORT)),
            _ => proxy.node.internal_ip.zip(services::node_port(service, protocol)),
        };
        let address = address.ok_or_else(|| harness(&format!("probing {path}"), "the address is not known"))?;
        Ok(Check::echo(lab, path, backend, address.into(), protocol, SMALL_PAYLOAD))
    };
    Protocol::BOTH.into_iter().map(check).collect()
}
