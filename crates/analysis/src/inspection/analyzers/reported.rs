//! What the API tells, which takes no inspection: a node's taints, conditions and annotations, and components' errors.

use nodeproof_model::Finding;

use crate::inspection::scene::*;

/// The kubelet's words for a runtime that does not answer, and the node controller's for a kubelet that does not.
const OF_A_STALL: [&str; 4] =
    ["PLEG is not healthy", "container runtime is down", "runtime status check", "stopped posting"];

/// `seen` is a failure in `finding`, and `facts` are of the node that it is laid on.
pub(crate) fn reported(facts: &NodeFacts, finding: &Finding, seen: &Observation) -> Option<Suspect> {
    let (error, node) = (seen.error.as_ref()?, facts.name.as_str());
    let says = |who: &str, what: &str| {
        let is_stalled = OF_A_STALL.iter().any(|words| what.contains(words));
        let mechanism = if is_stalled { Mechanism::ComponentStalled } else { Mechanism::ComponentError };
        let what = Vec::from_iter(what.split_whitespace()).join(" ");
        Some(
            Suspect::new(mechanism, "component", node, who, &what)
                .quoting(&what[what.floor_char_boundary(what.len().saturating_sub(40))..]),
        )
    };
    let condition = || says("the node's conditions", facts.complaints.first()?);
    let warning = || {
        let lines = finding.evidence.iter().flat_map(|it| it.text.lines());
        let mut warnings =
            lines.filter_map(|line| line.strip_prefix("Warning ")).filter(|it| !it.starts_with("FailedScheduling"));
        says("the pod's events", warnings.next_back()?)
    };
    match seen.path {
        Path::CrossNode | Path::DaemonPod if is_misplaced(facts) && finding.probe != Probe::ProxyReady => {
            let suspect = Suspect::new(
                Mechanism::SettingDiffers,
                "annotation",
                node,
                "the Node's projectcalico.org/IPv4Address",
                facts.cni_address?,
            );
            Some(Suspect { support: EARLIER, ..suspect.noting(format!("its InternalIP is {}", facts.internal_ip?)) })
        }
        Path::Placement if error.kind == ErrorKind::Unschedulable => match Vec::from_iter(facts.stray_taints())[..] {
            [] => condition().or_else(|| says("the scheduler", &error.message)),
            ref taints => {
                let removals = taints.iter().map(|taint| format!("{taint}-"));
                let undo = command(["kubectl", "taint", "node", node].map(String::from).into_iter().chain(removals));
                let suspect =
                    Suspect::new(Mechanism::SettingDiffers, "taint", node, "the Node's taints", taints.join(", "));
                Some(Suspect { support: EARLIER, ..suspect.undone_by(undo).quoting("taint") })
            }
        },
        Path::NodeCondition => condition(),
        Path::PodStart if error.kind == ErrorKind::Sandbox => says("the container runtime", &error.message),
        Path::PodStart if error.kind == ErrorKind::Image => {
            let reason = error.message.split_once(": ").map_or(error.message.as_str(), |(_, reason)| reason);
            says("the kubelet", reason)
        }
        Path::PodStart | Path::Claim | Path::DaemonPod => warning().or_else(condition),
        Path::PodStop => {
            error.message.split_once(": ").and_then(|(_, why)| says("the kubelet", why)).or_else(condition)
        }
        Path::Logs | Path::Exec | Path::PortForward if error.kind == ErrorKind::Http => {
            says("the API server, of the kubelet", &error.message)
        }
        Path::PortForward if error.kind == ErrorKind::Io => says("the container runtime", &error.message),
        Path::Logs | Path::Exec => condition(),
        Path::Write if error.kind == ErrorKind::Io => says("the volume", &error.message),
        _ => None,
    }
}

fn is_misplaced(facts: &NodeFacts) -> bool {
    facts.cni_address.zip(facts.internal_ip).is_some_and(|(calico, internal)| internal.is_ipv4() && calico != internal)
}
