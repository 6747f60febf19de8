//! Gives each fault a name, its evidence and a fix.

use nodeproof_model::{Cause, Finding, Path, Probe};

use crate::{
    Round,
    blame::{Blame, Failure},
};

const EVIDENCE_PER_NODE: usize = 4;

/// One cause for each kind of fault, with all the nodes that have it.
pub(crate) fn name(round: Round, failures: &[Failure]) -> Vec<Cause> {
    let mut blames: Vec<Blame> = Vec::new();
    let mut causes: Vec<Cause> = Vec::new();
    for failure in failures {
        if blames.contains(&failure.blame) {
            continue;
        }
        let blame = failure.blame;
        blames.push(blame);
        let mut cause = api_blocked_for_pods(round, blame).unwrap_or_else(|| unknown(blame));
        cause.evidence.splice(0..0, evidence(blame, failures));
        match causes.iter_mut().find(|known| known.summary == cause.summary) {
            Some(known) => {
                known.nodes.extend(cause.nodes);
                known.evidence.extend(cause.evidence);
            }
            None => causes.push(cause),
        }
    }
    causes.iter_mut().for_each(|cause| cause.nodes.sort());
    causes
}

fn evidence(blame: Blame, failures: &[Failure]) -> Vec<String> {
    let mut lines = Vec::new();
    for failure in failures.iter().filter(|failure| failure.blame == blame && failure.is_root()) {
        let line = match blame.node {
            Some(node) => format!("{node}: {}", failure.seen),
            None => failure.seen.to_string(),
        };
        if lines.len() < EVIDENCE_PER_NODE && !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

/// The node reaches the API Service and its pods reach other Services, but its pods do not reach this one.
fn api_blocked_for_pods(round: Round, blame: Blame) -> Option<Cause> {
    let node = blame.node.filter(|_| blame.layer == Probe::Api)?;
    let by_ip = round.finding(Probe::Api, node)?.failures().find(|seen| seen.path == Path::ApiByIp)?;
    let reaches_services = |finding: &Finding| {
        finding.observations.iter().any(|seen| seen.path == Path::ClusterIp && seen.error.is_none())
    };
    let fits = by_ip.error.as_ref()?.kind.is_transport()
        && round.facts(node)?.reaches_api_service?
        && round.finding(Probe::Service, node).is_some_and(reaches_services);
    fits.then(|| Cause {
        code: "api-blocked-for-pods".to_owned(),
        layer: Probe::Api,
        nodes: vec![node.to_owned()],
        summary: "Pods cannot reach the API Service, although their node can.".to_owned(),
        evidence: vec![
            format!("{node}: the node itself connects to {}", by_ip.target),
            format!("{node}: its pods reach other Services by ClusterIP"),
        ],
        fix: "Something drops traffic that the node forwards from pods to the API server's port. Look at the \
              forward hook in `nft list ruleset` and `iptables-save` on the node, and at any policy on pods' egress."
            .to_owned(),
    })
}

fn unknown(blame: Blame) -> Cause {
    let scope = if blame.node.is_some() { "" } else { " across the cluster" };
    let look_at = match blame.layer {
        Probe::NodeReady => "the output of the join, `journalctl -u kubelet` on the node, and its DaemonSet pods",
        Probe::CniReady | Probe::ProxyReady => "the state, events and log of the DaemonSet's pod on the node",
        Probe::DnsReady | Probe::Dns => "the DNS Service, the logs of its pods, and the kubelet's `clusterDNS`",
        Probe::Scheduler => "the probe pod's events, the node's taints, and the CNI's log",
        Probe::Kubelet => "the way from the API server to port 10250 of the node",
        Probe::PodNetwork => "the node's routes, MTU and packet rules, and the CNI's log",
        Probe::Service => "the log of kube-proxy on the node",
        Probe::Api => "the endpoints of the `kubernetes` Service, and the way to them from the node",
        Probe::Policy => "the log of the CNI's agent, and any policy that takes precedence",
        _ => "the claim's events and the log of the StorageClass's provisioner",
    };
    Cause {
        code: "unknown".to_owned(),
        layer: blame.layer,
        nodes: blame.node.into_iter().map(str::to_owned).collect(),
        summary: format!("The {} probe fails{scope}, and the cause is unknown.", blame.layer),
        evidence: Vec::new(),
        fix: format!("Look at {look_at}."),
    }
}
