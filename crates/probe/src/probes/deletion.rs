//! A running pod that is deleted gets its signal, stops, and goes.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Node};
use kube::{ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, text};

use super::scheduler;
use crate::{
    Options,
    declaration::*,
    evidence, pods,
    poll::{millis, request},
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Deletion,
    proves: "a running pod that is deleted stops and goes",
    needs: &[Probe::Scheduler],
    layer: 126,
    advice: "Look at the pod's events, the kubelet's journal, and the logs of the runtime and the CNI.",
    paths: &[(
        &[Path::Placement, Path::PodStart, Path::PodStop],
        "The `storage` probe's pod, or else a new one, is deleted with a grace period. It exits on SIGTERM, and the \
             kubelet has to confirm that it is gone",
    )],
    run: Run::OwnPod(|namespace, index, node| Box::pin(probe(namespace, index, node))),
    ..USUAL
};

/// For how long, and how often, to look whether a pod's container is being started.
const LOOKS: (u32, Duration) = (40, Duration::from_millis(120));

pub(super) fn is_due(options: &Options) -> bool {
    options.wants(PROBE.probe) && options.skipped(PROBE.probe).is_none()
}

/// Deletes another probe's pod as soon as its container runs or, in a small cluster, is made. The caller sets the deadline.
///
/// A kubelet starts a pod's container before it looks at the pod again, and ours finishes its work before it stops. A
/// deletion that comes any later waits one or two of the kubelet's one-second turns behind the news of that start.
pub(super) async fn stop_once_started(namespace: &ProbeNamespace, name: &str) -> Seen<()> {
    let created = ListParams::default().fields(&format!("involvedObject.name={name},reason=Created"));
    for look in 0.. {
        tokio::time::sleep(LOOKS.1).await;
        let Some(pod) = namespace.pod(name).await else { continue };
        if pods::own_containers(&pod).any(|it| it.state.iter().any(|state| state.running.is_some())) {
            break;
        }
        // A container that admission has added may come first, and the pod would never get to ours.
        let is_starting = pods::containers(&pod).next().is_some() && pods::added(&pod).next().is_none();
        if is_starting && look < LOOKS.0 && namespace.options.is_small() {
            let events = request("listing events", namespace.api::<Event>().list(&created)).await;
            if events.is_ok_and(|events| !events.items.is_empty()) {
                break;
            }
        }
    }
    namespace.stop_pod(name).await
}

async fn probe(namespace: &ProbeNamespace, index: usize, node: &Node) -> Seen {
    let (mut name, mut seen) = (namespace.own_pod(Probe::Storage, index), Vec::new());
    if namespace.stopped_at(&name).is_none() {
        name = namespace.own_pod(PROBE.probe, index);
        let (node, container) = (node.name_any(), namespace.container(pods::AGENT, &name, &["serve"]));
        let pod = pods::without_token(pods::pod(&name, &node, &namespace.options.tolerate, vec![container]));
        let (started, running) = scheduler::start(namespace, pod, &name, &node).await?;
        seen = started;
        if running.is_none() {
            return Ok(seen);
        }
    }

    namespace.stop_pod(&name).await?;
    let (pods, limit) = (namespace.pods(), namespace.options.deadlines.pod_stop);
    let gone = pods.until(limit, "reading a probe pod", || async {
        // The kubelet confirms by a deletion with no grace. After that, only someone's finalizer keeps a pod.
        match pods.created(&name).await?.filter(|pod| pod.metadata.deletion_grace_period_seconds != Some(0)) {
            Some(_) => Err(ErrorKind::NotReady
                .error(format!("still Terminating after {}", text::duration(millis(limit))))
                .into()),
            None => Ok(()),
        }
    });
    let mut gone = gone.await?;
    if let Err(error) = &mut gone.end {
        error
            .message
            .extend(evidence::last_event(&namespace.api(), &name, "FailedKillPod").await.map(|why| format!(": {why}")));
    }
    let mut stop = gone.observe(Path::PodStop, &name, |()| "stopped and gone".to_owned());
    stop.elapsed_ms = namespace.stopped_at(&name).map_or(stop.elapsed_ms, |since| millis(since.elapsed()));
    seen.push(stop);
    Ok(seen)
}
