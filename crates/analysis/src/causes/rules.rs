//! What tells each known cause apart. A rule gives nothing unless all that it asks for was seen.

use nodeproof_model::{
    CONTROL_PLANE_ROLE, CauseCode::*, ErrorKind, Finding, Observation, Path, Probe, QUARANTINE_TAINT,
};

use super::{Case, Diagnosis};
use crate::blame::{NEEDS_API, was_too_large};

/// The first that fits names the cause, so static facts come before symptoms.
pub(super) const ALL: [fn(&Case) -> Option<Diagnosis>; 11] =
    [restart, api_endpoint, join, cni_address, pod_start, kubelet, pod_network, service, dns, api, storage_or_policy];

/// A kubelet renews its lease every ten seconds, and counts as gone after forty.
const FRESH_LEASE_MS: u64 = 40_000;

fn found(fits: bool, diagnosis: Diagnosis) -> Option<Diagnosis> {
    fits.then_some(diagnosis)
}

fn lines<'a>(seen: impl IntoIterator<Item = &'a Observation>) -> Vec<String> {
    seen.into_iter().map(ToString::to_string).collect()
}

/// What the node at fault saw of these paths itself.
fn from_node(case: &Case, paths: &[Path]) -> Vec<String> {
    lines(case.facts().into_iter().flat_map(|facts| &facts.observations).filter(|seen| paths.contains(&seen.path)))
}

fn restart(case: &Case) -> Option<Diagnosis> {
    let failed = |path| lines(case.failed.iter().copied().filter(|seen| seen.path == path));
    let is_lost = |seen: &&Observation| seen.path == Path::KubeadmConfig && seen.failed_with(ErrorKind::NotFound);
    if case.failed.iter().any(is_lost) {
        return Some((KubeadmConfMissing, failed(Path::KubeadmConfig)));
    }
    let holds_on = |seen: &&Observation| seen.path == Path::StoredConfig && seen.failed_with(ErrorKind::RetiredAddress);
    found(case.failed.iter().any(holds_on), (EndpointPinnedToIp, failed(Path::StoredConfig)))
}

fn api_endpoint(case: &Case) -> Option<Diagnosis> {
    let facts =
        case.felt_by.iter().filter_map(|node| case.round.facts(node)).find(|facts| facts.misses_api_endpoint())?;
    let seen = facts.seen(Path::NodeToApiServer).chain(facts.seen(Path::NodeToApiEndpoint));
    let notes = seen.map(|seen| if case.node.is_some() { seen.to_string() } else { format!("{}: {seen}", facts.name) });
    found(NEEDS_API.contains(&case.layer), (ApiEndpointUnroutable, notes.collect()))
}

fn join(case: &Case) -> Option<Diagnosis> {
    if case.layer != Probe::NodeReady {
        return None;
    }
    if !case.node_reaches(Path::NodeToApiServer)? {
        let control_plane = case.round.nodes.iter().find(|facts| facts.control_plane)?;
        let mut notes = from_node(case, &[Path::NodeToApiServer]);
        notes.push(format!("the same address answers inside {}", control_plane.name));
        return found(control_plane.works(Path::NodeToApiServer)?, (ApiUnreachable, notes));
    }
    let join_failed = case.failed.iter().any(|seen| seen.path == Path::Join);
    let (path, code) = [(Path::NodeByProxy, ProxyIntercepts), (Path::JoinToken, JoinTokenInvalid)]
        .into_iter()
        .find(|(path, _)| case.node_reaches(*path) == Some(false))?;
    found(join_failed, (code, from_node(case, &[Path::NodeToApiServer, path])))
}

fn cni_address(case: &Case) -> Option<Diagnosis> {
    let facts = case.facts().filter(|_| matches!(case.layer, Probe::CniReady | Probe::PodNetwork))?;
    let (calico, internal) = (facts.cni_address?, facts.internal_ip?);
    let note = format!("Calico has the node at {calico}, and its InternalIP is {internal}");
    // A wrong address leaves the traffic within the node alone.
    let fits = calico != internal && internal.is_ipv4() && case.failed.iter().all(|seen| seen.path != Path::SameNode);
    found(fits, (CniWrongAddress, vec![note]))
}

fn pod_start(case: &Case) -> Option<Diagnosis> {
    let errors = case.failed.iter().filter(|_| case.layer == Probe::Scheduler).filter_map(|seen| seen.error.as_ref());
    errors.into_iter().find_map(|error| {
        let message = error.message.to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        match error.kind {
            ErrorKind::Image => Some((ImageUnavailable, Vec::new())),
            // The words of host-local, Calico, Cilium and the AWS VPC plugin.
            ErrorKind::Sandbox
                if says(&[
                    "no ip addresses available",
                    "assigned 0 out of",
                    "no more free",
                    "range is full",
                    "failed to assign an ip",
                ]) =>
            {
                Some((PodRangeExhausted, Vec::new()))
            }
            ErrorKind::Sandbox => found(says(&["setup network", "set up pod", "cni"]), (CniBroken, Vec::new())),
            ErrorKind::Unschedulable => {
                // Kubernetes' own taints follow from a condition or a cordon, and are not left over.
                let expected = [QUARANTINE_TAINT, CONTROL_PLANE_ROLE, "node.kubernetes.io/"];
                let facts = case.facts()?;
                let stray = |taint: &&String| {
                    facts.tolerated.iter().all(|key| !taint.starts_with(&format!("{key}:")))
                        && !taint.ends_with(":PreferNoSchedule")
                        && expected.iter().all(|key| !taint.starts_with(key))
                };
                let notes: Vec<String> =
                    facts.taints.iter().filter(stray).map(|taint| format!("it has the taint {taint}")).collect();
                found(says(&["taint"]) && !notes.is_empty(), (LeftoverTaint, notes))
            }
            _ => None,
        }
    })
}

fn kubelet(case: &Case) -> Option<Diagnosis> {
    let age = case.facts()?.lease_age_ms.filter(|_| case.layer == Probe::Kubelet)?;
    // Logs and exec take the same port. Where one works, only the API server's own word puts the fault there.
    let is_reached = case.finding(Probe::Kubelet)?.observations.iter().any(Observation::worked);
    let could_not_dial = |seen: &&Observation| {
        seen.was_lost() && !is_reached || seen.error.as_ref().is_some_and(|error| error.message.contains("dial"))
    };
    let note = format!("the kubelet renewed its lease {} ago", nodeproof_model::text::duration(age));
    found(age < FRESH_LEASE_MS && case.failed.iter().any(could_not_dial), (KubeletUnreachable, vec![note]))
}

fn pod_network(case: &Case) -> Option<Diagnosis> {
    if case.layer != Probe::PodNetwork || !case.failed.iter().all(|seen| seen.was_lost()) {
        return None;
    }
    if case.failed.iter().all(|seen| was_too_large(seen)) {
        return Some((MtuBlackHole, vec!["small payloads pass between the same pods".to_owned()]));
    }
    // A fault that spares one protocol or one direction is none of the known ones.
    let spared = |path| case.seen(Probe::PodNetwork, path).any(Observation::worked);
    if case.failed.iter().any(|seen| seen.path == Path::SameNode) {
        let has_agent = case.finding(Probe::CniReady).is_some_and(Finding::is_clean);
        let notes = from_node(case, &[Path::NodeToPod]);
        return match case.node_reaches(Path::NodeToPod).filter(|_| !spared(Path::SameNode))? {
            true => Some((ForwardingBlocked, notes)),
            false => found(has_agent, (CniAgentStalled, notes)),
        };
    }
    let mut notes = from_node(case, &[Path::NodeToNode]);
    notes.push("pods on the node reach each other".to_owned());
    found(!spared(Path::CrossNode) && case.node_reaches(Path::NodeToNode) != Some(false), (PodNetworkBlocked, notes))
}

fn service(case: &Case) -> Option<Diagnosis> {
    let new_ones_fail = case.layer == Probe::Service
        && case.failed.iter().any(|seen| seen.path == Path::ClusterIp && seen.was_lost())
        && !case.seen(Probe::Service, Path::ClusterIp).any(Observation::worked);
    let from_itself = case.facts().into_iter().flat_map(|facts| facts.seen(Path::NodeToApiService));
    let mut older =
        case.seen(Probe::Dns, Path::DnsService).chain(case.seen(Probe::Api, Path::ApiByIp)).chain(from_itself);
    let note = format!("an older Service works: {}", older.find(|seen| seen.worked())?);
    found(new_ones_fail, (ServiceProxyStale, vec![note]))
}

fn dns(case: &Case) -> Option<Diagnosis> {
    if case.layer == Probe::DnsReady {
        return Some((DnsDown, Vec::new()));
    }
    let lookups =
        |node: &str| case.round.finding(Probe::Dns, node).into_iter().flat_map(|finding| &finding.observations);
    let node = *case.felt_by.first().filter(|_| case.layer == Probe::Dns)?;
    let answers = |node: &&str| lookups(node).any(|seen| seen.path == Path::DnsEndpoint && seen.worked());
    if case.node.is_none() && !case.felt_by.iter().any(answers) {
        return Some((DnsDown, vec!["no DNS endpoint answers any node, even by its own address".to_owned()]));
    }
    let by_service = lookups(node).find(|seen| seen.path == Path::DnsService && seen.worked())?;
    let (service, nameservers) = (by_service.address?, case.round.facts(node)?.pod_nameservers.as_ref()?);
    let listed = nameservers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let notes = vec![
        format!("pods are given the nameserver {listed}, and the DNS Service is {service}"),
        by_service.to_string(),
    ];
    // With NodeLocal DNS every node's pods are given another address, and rightly.
    let mut alike = case.round.nodes.iter().filter(|other| other.pod_nameservers.as_ref() == Some(nameservers));
    let is_usual = alike.any(|other| lookups(&other.name).any(|seen| seen.path == Path::DnsResolver && seen.worked()));
    found(
        !is_usual && !nameservers.contains(&service) && case.failed.iter().any(|seen| seen.path == Path::DnsResolver),
        (KubeletDnsWrong, notes),
    )
}

fn api(case: &Case) -> Option<Diagnosis> {
    let lost = case.failed.iter().any(|seen| seen.path == Path::ApiByIp && seen.was_lost());
    let mut notes = from_node(case, &[Path::NodeToApiService]);
    // Under `--only api` no other Service is tried, so none speaks against it.
    if case.finding(Probe::Service).is_some() {
        case.seen(Probe::Service, Path::ClusterIp)
            .chain(case.seen(Probe::Dns, Path::DnsService))
            .find(|seen| seen.worked())?;
        notes.push("its pods reach other Services by ClusterIP".to_owned());
    }
    found(lost && case.node_reaches(Path::NodeToApiService)?, (ApiBlockedForPods, notes))
}

fn storage_or_policy(case: &Case) -> Option<Diagnosis> {
    match case.layer {
        // A pod that does not start, with its claim bound, may have any reason for that.
        Probe::Storage => {
            found(case.failed.iter().any(|seen| seen.path != Path::PodStart), (StorageBroken, Vec::new()))
        }
        _ => found(
            case.failed.iter().any(|seen| seen.failed_with(ErrorKind::NotDenied)),
            (PolicyNotEnforced, Vec::new()),
        ),
    }
}
