//! A running pod that is deleted gets its signal, stops, and goes.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodeproof_model::{ErrorKind, text};

use super::scheduler;
use crate::{Options, declaration::*, evidence, pods, poll::millis};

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

pub(super) fn is_due(options: &Options) -> bool {
    options.wants(PROBE.probe) && options.skipped(PROBE.probe).is_none()
}

/// Deletes another probe's pod as its container starts. The caller sets the deadline.
///
/// A kubelet starts a pod's container before it looks at the pod again, and ours finishes its work before it stops. A
/// deletion that comes any later waits one or two of the kubelet's one-second turns behind the news of that start.
pub(super) async fn stop_once_started(namespace: &ProbeNamespace, name: &str) -> Seen<()> {
    namespace.await_container(name).await;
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
