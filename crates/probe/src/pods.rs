//! Probe pods: how they are specified, and what their status means.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use kube::ResourceExt;
use nodeproof_agent::{IDENTITY_VARIABLE, PATH_IN_IMAGE, Reply};
use nodeproof_model::{CONTROL_PLANE_ROLE, ErrorKind, PROBED_NODE_LABEL, ProbeError, QUARANTINE_TAINT};
use serde_json::{Value, json};

use crate::poll::Unmet;

pub(crate) const SERVICE_ACCOUNT: &str = "probe";
/// The label by which Services and policies select one pod. Its value is the pod's name.
pub(crate) const POD_LABEL: &str = "nodeproof/pod";
/// On all that a round makes. Its value is the round's name.
pub(crate) const ROUND_LABEL: &str = "nodeproof/round";
/// An annotation: the names of the containers that were asked for. Admission may add others.
pub(crate) const OWN_CONTAINERS: &str = "nodeproof/containers";
pub(crate) const AGENT: &str = "agent";
/// That of the agent's image.
pub(crate) const USER: u32 = 65532;

/// A container that meets the `restricted` Pod Security level.
pub(crate) fn container(name: &str, image: &str, identity: &str, arguments: &[&str]) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": [PATH_IN_IMAGE],
        // The kubelet would expand `$(NAME)` in an argument.
        "args": arguments.iter().map(|argument| argument.replace('$', "$$")).collect::<Vec<_>>(),
        "env": [{ "name": IDENTITY_VARIABLE, "value": identity }],
        "resources": { "requests": { "cpu": "5m", "memory": "16Mi" }, "limits": { "memory": "64Mi" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
    })
}

/// A pod that the real scheduler has to place on `node`.
///
/// Setting `nodeName` would pass the scheduler by, and a late-binding claim would never bind. The
/// pod tolerates only the taints that are there by design, so that any other one is noticed.
pub(crate) fn pod(name: &str, node: &str, tolerate: &[String], containers: Vec<Value>) -> Value {
    let on_node = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] });
    let tolerations = [QUARANTINE_TAINT, CONTROL_PLANE_ROLE]
        .map(|key| json!({ "key": key, "operator": "Exists", "effect": "NoSchedule" }));
    let asked = tolerate.iter().map(|key| json!({ "key": key, "operator": "Exists" }));
    let tolerations: Vec<Value> = tolerations.into_iter().chain(asked).collect();
    // A node's name may be longer than a label's value.
    let node_label = if node.len() <= 63 { node } else { "" };
    // A mesh's sidecar would answer in the node's place.
    let labels = json!({ POD_LABEL: name, PROBED_NODE_LABEL: node_label, "sidecar.istio.io/inject": "false" });
    // A pod without a controller would keep the autoscaler from removing its node.
    let annotations =
        json!({ "linkerd.io/inject": "disabled", "cluster-autoscaler.kubernetes.io/safe-to-evict": "true" });
    json!({
        "metadata": { "name": name, "labels": labels, "annotations": annotations },
        "spec": {
            "affinity": { "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [on_node] },
            } },
            "tolerations": tolerations,
            "enableServiceLinks": false,
            // On a busy machine runc now and then fails to start a container, and any workload would be tried again.
            "restartPolicy": "OnFailure",
            "terminationGracePeriodSeconds": 0,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                "seccompProfile": { "type": "RuntimeDefault" },
            },
            "containers": containers,
        },
    })
}

/// For a pod that never calls the API. It starts sooner with no volume to wait for.
pub(crate) fn without_token(mut pod: Value) -> Value {
    pod["spec"]["automountServiceAccountToken"] = false.into();
    pod
}

/// `over` laid on `base`: objects are merged, lists are joined, and null changes nothing.
pub(crate) fn merged(base: Value, over: &Value) -> Value {
    match (base, over) {
        (Value::Object(mut base), Value::Object(over)) => {
            for (key, value) in over {
                let below = base.remove(key).unwrap_or_default();
                base.insert(key.clone(), merged(below, value));
            }
            base.into()
        }
        (Value::Array(base), Value::Array(over)) => base.into_iter().chain(over.iter().cloned()).collect(),
        (base, Value::Null) => base,
        (_, over) => over.clone(),
    }
}

pub(crate) fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
}

pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

pub(crate) fn is_own(pod: &Pod, container: &str) -> bool {
    pod.annotations().get(OWN_CONTAINERS).is_none_or(|names| names.split(',').any(|name| name == container))
}

pub(crate) fn own_containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    containers(pod).filter(|container| is_own(pod, &container.name))
}

/// The names of the containers that admission has added.
pub(crate) fn added(pod: &Pod) -> impl Iterator<Item = &str> {
    let all = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    all.map(|container| container.name.as_str()).filter(|name| !is_own(pod, name))
}

/// One of those that is in the way: it has not got ready, though the node has got as far as trying it.
pub(crate) fn stuck_addition(pod: &Pod) -> Option<&str> {
    let has_been_tried = |it: &ContainerStatus| !["ContainerCreating", "PodInitializing"].contains(&waits_for(it));
    containers(pod).find(|it| !is_own(pod, &it.name) && !it.ready && has_been_tried(it)).map(|it| it.name.as_str())
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

/// The pod's phase, and what keeps its containers from running.
pub(crate) fn state(pod: &Pod) -> String {
    let mut state = format!("{} is {}", pod.name_any(), phase(pod));
    for container in containers(pod).filter(|container| !container.ready) {
        let now = container.state.clone().unwrap_or_default();
        let (reason, message) = match (now.waiting, now.terminated) {
            (Some(waiting), _) => (waiting.reason.unwrap_or_default(), waiting.message),
            (_, Some(ended)) => {
                (format!("exit {} {}", ended.exit_code, ended.reason.unwrap_or_default()), ended.message)
            }
            _ => ("running, not ready".to_owned(), None),
        };
        state += &format!("; {}: {reason}", container.name);
        state.extend(message.map(|message| format!(" ({:.1000})", message.trim())));
    }
    state
}

pub(crate) fn is_placed(pod: &Pod, node: &str) -> Result<(), Unmet> {
    match pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()) {
        Some(placed) if placed == node => Ok(()),
        Some(other) => Err(Unmet::Final(ErrorKind::WrongAnswer.error(format!("the pod was placed on {other}")))),
        None => {
            let why = condition(pod, "PodScheduled").and_then(|scheduled| scheduled.message.as_deref());
            let unseen = || ErrorKind::NotReady.error("no scheduler has looked at the pod");
            Err(why.map_or_else(unseen, |why| ErrorKind::Unschedulable.error(why)).into())
        }
    }
}

fn is_refused_for(pod: &Pod, reasons: &[&str]) -> bool {
    let why = condition(pod, "PodScheduled").and_then(|scheduled| scheduled.message.as_deref()).unwrap_or_default();
    reasons.iter().any(|words| why.contains(words))
}

pub(crate) fn is_kept_from_its_volume(pod: &Pod) -> bool {
    is_refused_for(pod, &["volume node affinity", "PersistentVolume's node affinity", "volume zone"])
}

/// In what way its node is full, if that keeps it off.
pub(crate) fn lacks_room(pod: &Pod) -> Option<&'static str> {
    let requested = "others have requested all of the node's CPU or memory; `podTemplate` can set requests of 0";
    let ways = [("Too many pods", "the node runs as many pods as it may"), ("Insufficient ", requested)];
    ways.into_iter().find(|(words, _)| is_refused_for(pod, &[words])).map(|(_, way)| way)
}

pub(crate) fn is_ready(pod: &Pod) -> Result<(), Unmet> {
    if condition(pod, "Ready").is_some_and(|ready| ready.status == "True") { Ok(()) } else { Err(unmet(pod)) }
}

/// Whether it runs and has its address, whatever a readiness probe may say.
pub(crate) fn is_running(pod: &Pod) -> Result<(), Unmet> {
    let runs = |container: &ContainerStatus| container.state.as_ref().is_some_and(|state| state.running.is_some());
    let has_address = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
    if has_address && containers(pod).map(runs).reduce(|a, b| a && b) == Some(true) { Ok(()) } else { is_ready(pod) }
}

pub(crate) fn has_succeeded(pod: &Pod) -> Result<(), Unmet> {
    // The phase follows the containers only once the sandbox is torn down, which takes seconds.
    let exit = |container: &ContainerStatus| Some(container.state.as_ref()?.terminated.as_ref()?.exit_code);
    let done = own_containers(pod).map(|container| exit(container) == Some(0)).reduce(|a, b| a && b).unwrap_or(false);
    if done { Ok(()) } else { Err(unmet(pod)) }
}

/// Whether a container has crashed so often that another wait is not worth it.
pub(crate) fn keeps_crashing(pod: &Pod) -> bool {
    containers(pod).any(|container| container.restart_count >= 4 && waits_for(container) == "CrashLoopBackOff")
}

fn waits_for(container: &ContainerStatus) -> &str {
    container.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref()).unwrap_or_default()
}

pub(crate) fn lacks_image(pod: &Pod) -> bool {
    containers(pod).any(|container| waits_for(container).contains("Image"))
}

pub(crate) fn unmet(pod: &Pod) -> Unmet {
    let error = if lacks_image(pod) { ErrorKind::Image } else { ErrorKind::NotReady }.error(state(pod));
    if matches!(phase(pod), "Failed" | "Succeeded") || keeps_crashing(pod) {
        Unmet::Final(error)
    } else {
        Unmet::Pending(error)
    }
}

/// The reply that a finished container left as its termination message.
pub(crate) fn reply(pod: &Pod, container: &str) -> Result<Reply, ProbeError> {
    let status = containers(pod).find(|status| status.name == container);
    let message = status.and_then(|status| status.state.as_ref()?.terminated.as_ref()?.message.as_deref());
    serde_json::from_str(message.unwrap_or_default())
        .map_err(|error| ErrorKind::WrongAnswer.error(format!("{container} left no readable reply: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_status(status: Value) -> Pod {
        let mut pod = pod("p", "w", &["dedicated".to_owned()], vec![container(AGENT, "image", "ns/p", &["serve"])]);
        pod["status"] = status;
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn only_the_scheduler_places_a_pod_and_no_stray_taint_is_tolerated() {
        let spec = with_status(json!({})).spec.unwrap();
        assert_eq!((spec.node_name, spec.restart_policy.as_deref()), (None, Some("OnFailure")));
        let keys: Vec<_> = spec.tolerations.unwrap().into_iter().map(|toleration| toleration.key.unwrap()).collect();
        assert_eq!(keys, [QUARANTINE_TAINT, CONTROL_PLANE_ROLE, "dedicated"]);
    }

    #[test]
    fn a_waiting_container_is_explained_and_a_failed_pod_is_not_waited_for() {
        let status = |phase: &str| {
            let state = json!({ "waiting": { "reason": "ErrImagePull", "message": "no such host" } });
            let container = json!({ "name": AGENT, "ready": false, "state": state });
            with_status(json!({ "phase": phase, "containerStatuses": [container] }))
        };
        assert_eq!(state(&status("Pending")), "p is Pending; agent: ErrImagePull (no such host)");
        assert!(matches!(is_ready(&status("Pending")), Err(Unmet::Pending(_))));
        assert!(matches!(has_succeeded(&status("Failed")), Err(Unmet::Final(_))));
    }
}
