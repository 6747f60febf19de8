//! Whether a fault in a lower layer accounts for a failure above it.

use nodeproof_model::{ErrorKind, Finding, Observation, Path, Probe, Protocol};

use super::{
    failure::{Blame, Failure, is_degraded, was_too_large},
    round::Known,
};

/// `root` lies on a node that the request has touched, or on the cluster.
pub(super) fn explains(round: &Known, root: &Failure, finding: &Finding, seen: &Observation) -> bool {
    accounts_for(round, root.blame, Some(root.seen), finding, seen)
}

/// The same for a fault of which nothing has been seen.
pub(super) fn could_explain(round: &Known, root: Blame, finding: &Finding, seen: &Observation) -> bool {
    accounts_for(round, root, None, finding, seen)
}

fn accounts_for(
    round: &Known,
    root: Blame,
    shown: Option<&Observation>,
    finding: &Finding,
    seen: &Observation,
) -> bool {
    let by_name = seen.failed_with(ErrorKind::Resolve);
    let (is_here, is_traffic) = (root.node == Some(&finding.node), seen.was_lost() || is_degraded(seen));
    match root.layer {
        // A node that loses packets at random loses anyone's.
        Probe::PodNetwork | Probe::Service if shown.is_some_and(is_degraded) => is_traffic || by_name,
        Probe::PodNetwork | Probe::Service if shown.is_none() && (is_traffic || by_name) => true,
        Probe::Throughput => is_degraded(seen),
        Probe::PodNetwork => shown.is_some_and(|lost| is_same_traffic(lost, seen)),
        Probe::Service if matches!(finding.probe, Probe::Dns | Probe::Api) => {
            // Only a proxy that fails older Services as well can be what fails these.
            is_here && seen.path != Path::DnsEndpoint && !older_services_work(round, finding, seen)
        }
        Probe::Service => match seen.path {
            Path::HostToDns | Path::Check => {
                is_here && (is_traffic || by_name) && !older_services_work(round, finding, seen)
            }
            Path::OwnService | Path::HostToService | Path::OldEndpoint | Path::RemovedEndpoint => true,
            Path::IdleConnection | Path::LongConnection | Path::EndpointSlice => true,
            // Each is a call to another node's own address.
            Path::HostPort | Path::PodToHost => {
                !is_here && shown.is_none_or(|it| it.path == Path::NodePort && it.source_node == seen.source_node)
            }
            _ => false,
        },
        Probe::Dns => (by_name || seen.path == Path::HostToDns) && (is_here || root.node.is_none()),
        Probe::DnsReady => by_name || seen.path == Path::HostToDns || finding.probe == Probe::Dns,
        // Each is traffic from a node to a pod: from its own node, and from another.
        Probe::Readiness | Probe::Webhook => {
            let is_to_its_pods = root.node.is_none() || root.node == seen.target_node.as_deref();
            let is_from_afar = seen.source_node != seen.target_node;
            matches!(seen.path, Path::HostToPod | Path::HostToService)
                && is_to_its_pods
                && is_from_afar == (root.layer == Probe::Webhook)
        }
        // Where it has failed, what needs it is not tried.
        // local-path-provisioner reads the log of the pod that makes a volume.
        Probe::Kubelet => matches!(seen.path, Path::PodToHost | Path::Claim) && is_here,
        layer => finding.probe.needs().contains(&layer),
    }
}

/// Over the protocol by which this request failed.
fn older_services_work(round: &Known, finding: &Finding, seen: &Observation) -> bool {
    let protocol = if seen.failed_with(ErrorKind::Resolve) { Some(Protocol::Udp) } else { seen.protocol };
    let mut lookups = round.finding(Probe::Dns, &finding.node).into_iter().flat_map(|dns| &dns.observations);
    lookups.any(|lookup| lookup.path == Path::DnsService && lookup.protocol == protocol && lookup.worked())
}

/// The nodes that a request has, or may have, gone by.
pub(super) fn touched<'a>(
    round: &Known<'a>,
    finding: &'a Finding,
    seen: &'a Observation,
) -> impl Iterator<Item = &'a str> {
    // A lookup through the Service may be served by any of its endpoints.
    let is_lookup = finding.probe == Probe::Dns && seen.target_node.is_none() || seen.path == Path::HostToDns;
    let lookups =
        round.finding(Probe::Dns, &finding.node).filter(|_| is_lookup || seen.failed_with(ErrorKind::Resolve));
    let servers = lookups.into_iter().flat_map(|dns| &dns.observations).filter(|other| other.path == Path::DnsEndpoint);
    // One that loses a few packets may have had luck in its own sample.
    seen.ends().chain(servers.filter(|other| other.is_failure() || seen.is_lossy()).flat_map(Observation::ends))
}

/// Whether what the mesh lost is the kind of packet that this request needs.
fn is_same_traffic(lost: &Observation, seen: &Observation) -> bool {
    let by_name = seen.failed_with(ErrorKind::Resolve) && !matches!(seen.path, Path::DnsSearchPath | Path::DnsOutside);
    let to_api = matches!(seen.path, Path::ApiByIp | Path::ApiByName) && !by_name;
    if was_too_large(lost) {
        // Of all the other requests, only a TLS handshake or a user's page fills a packet.
        return (to_api || seen.path == Path::Check) && seen.failed_with(ErrorKind::ReplyTimeout);
    }
    // The API server is on its node's network, and the kubelet is on the pod's own node.
    let is_on_one_node = seen.source_node == seen.target_node;
    let stays = to_api || is_on_one_node || seen.path == Path::Outside && !by_name;
    let protocol = if by_name { Some(Protocol::Udp) } else { seen.protocol };
    // Through a Service, a backend that is cut off shows as loss.
    let was_lost = seen.was_lost() || seen.is_lossy() || by_name;
    was_lost && (protocol == lost.protocol || seen.path == Path::HttpProbe) && (!stays || lost.path == Path::SameNode)
}
