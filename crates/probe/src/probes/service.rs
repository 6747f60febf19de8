//! A pod reaches a new Service by its ClusterIP and its NodePort, and the right backend answers.

use std::{net::IpAddr, sync::Arc};

use k8s_openapi::api::core::v1::Service;
use nodeproof_agent::{PORT, SMALL_PAYLOAD};
use nodeproof_model::{Observation, Path, Protocol};

use crate::{
    Seen,
    channel::Check,
    harness,
    lab::{Lab, Running, Station},
    ring::Ring,
    services,
};

/// Waits until the cluster has published `backend` behind its Service.
pub(crate) async fn published(lab: &Lab<'_>, service: Service, backend: &Running) -> Seen<(Service, Observation)> {
    let all = lab.slices();
    let polled = all.until(lab.options.deadlines.network, "listing EndpointSlices", || async {
        let slices = all.get(&backend.name).await?.unwrap_or_default();
        Ok(services::lists_pod(&service, slices.iter().map(Arc::as_ref), &backend.uid)?)
    });
    let answer = match services::node_port(&service, Protocol::Tcp) {
        Some(_) => "lists this run's pod",
        None => "lists this run's pod; the cluster refused a NodePort, so none is tried",
    };
    let seen = polled.await?.observe(Path::EndpointSlice, &backend.name, |()| answer.to_owned());
    Ok((service, seen))
}

pub(crate) async fn probe(lab: &Lab<'_>, place: usize, stations: &[Arc<Station>], ring: &Ring) -> Seen {
    let station = &*stations[place];
    let (_, slice) = station.service.as_ref().map_err(Clone::clone)?;
    if slice.error.is_some() {
        return Ok(vec![slice.clone()]);
    }
    let is_usable = |other: &usize| stations[*other].service.as_ref().is_ok_and(|(_, slice)| slice.error.is_none());
    let mut partners = ring.partners(place).into_iter().filter(is_usable).filter(|other| Some(*other) != ring.witness);
    // The next worker round the ring, which is this one when it is alone.
    let neighbour = partners.next().unwrap_or(place);
    // A second backend keeps a broken neighbour from leaving this node unproved.
    let second = ring.witness.filter(is_usable).or_else(|| partners.next_back());

    let mut outward = Vec::new();
    for backend in [neighbour].into_iter().chain(second) {
        outward.extend(checks(lab, Path::ClusterIp, station, &stations[backend])?);
        outward.extend(checks(lab, Path::NodePort, station, &stations[backend])?);
    }
    let inward = async {
        match second.or(Some(neighbour)).filter(|outsider| *outsider != place) {
            Some(outsider) => stations[outsider].run(lab, checks(lab, Path::NodePort, station, station)?).await,
            None => Ok(Vec::new()),
        }
    };
    // Both are awaited to their end, since other probes may be sharing their calls.
    let (outward, inward) = tokio::join!(station.run(lab, outward), inward);
    Ok([vec![slice.clone()], outward?, inward?].concat())
}

/// Reaches the Service of `backend` by its ClusterIPs, or by its NodePort on the addresses of `proxy`.
fn checks(lab: &Lab, path: Path, proxy: &Station, backend: &Station) -> Seen<Vec<Check>> {
    let (service, _) = backend.service.as_ref().map_err(Clone::clone)?;
    let is_served = |ip: &IpAddr| backend.server.can_dial(*ip) && proxy.client.can_dial(*ip);
    let on_node = |ip: IpAddr| proxy.addresses.iter().copied().find(|own| own.is_ipv4() == ip.is_ipv4());
    let ips = services::cluster_ips(service).filter(is_served);
    let ips: Vec<IpAddr> = ips.filter_map(|ip| if path == Path::ClusterIp { Some(ip) } else { on_node(ip) }).collect();
    if ips.is_empty() {
        return Err(harness(&format!("probing {path}"), "no address is known in a family that the pods have"));
    }
    let check = |(ip, protocol)| {
        let port = if path == Path::ClusterIp { PORT } else { services::node_port(service, protocol)? };
        Some(Check::echo(lab, path, backend, (ip, port).into(), protocol, SMALL_PAYLOAD))
    };
    Ok(ips.into_iter().flat_map(|ip| Protocol::BOTH.map(|protocol| (ip, protocol))).filter_map(check).collect())
}
