//! A running pod that is deleted gets its signal, stops, and goes.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{ResourceExt, api::DeleteParams};
use nodeproof_model::{ErrorKind, text};

use super::scheduler;
use crate::{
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

async fn probe(namespace: &ProbeNamespace, index: usize, node: &Node) -> Seen {
    let (mut name, mut seen) = (own_pod(Probe::Storage, index), Vec::new());
    let is_running = |pod: &Pod| pods::containers(pod).any(|it| it.state.iter().any(|state| state.running.is_some()));
    if !namespace.pod(&name).await.is_some_and(|pod| is_running(&pod)) {
        name = own_pod(PROBE.probe, index);
        let (node, container) = (node.name_any(), namespace.container(pods::AGENT, &name, &["serve"]));
        let pod = pods::without_token(pods::pod(&name, &node, &namespace.options.tolerate, vec![container]));
        let (started, running) = scheduler::start(namespace, pod, &name, &node).await?;
        seen = started;
        if running.is_none() {
            return Ok(seen);
        }
    }

    // Longer than the wait, so that a pod which never gets its signal is not killed in time either.
    let limit = namespace.options.deadlines.pod_stop;
    let gracefully = DeleteParams::background().grace_period(u32::try_from(limit.as_secs()).unwrap_or(86_400) + 30);
    request("deleting a pod", namespace.api::<Pod>().delete(&name, &gracefully)).await?;
    let pods = namespace.pods();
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
            .extend(evidence::last_event(namespace, &name, "FailedKillPod").await.map(|why| format!(": {why}")));
    }
    seen.push(gone.observe(Path::PodStop, &name, |()| "stopped and gone".to_owned()));
    Ok(seen)
}
