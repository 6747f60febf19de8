//! The kubelet's HTTP probe turns a pod Ready.

use nodeproof_agent::HTTP_PORT;
use nodeproof_model::ErrorKind;
use serde_json::json;

use crate::{declaration::*, evidence, pods};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Readiness,
    proves: "the kubelet's HTTP probe reaches a pod and turns it Ready",
    needs: &[Probe::Scheduler],
    layer: 112,
    advice: "Look at the pod's events, and at the node's route and output rules towards its own pods.",
    paths: &[(&[Path::HttpProbe], "A pod with an `httpGet` readiness probe turns Ready")],
    prepare: Some(|_, _| {
        let probe = json!({ "httpGet": { "port": HTTP_PORT }, "periodSeconds": 1, "timeoutSeconds": 3 });
        Extras::of_container(json!({ "readinessProbe": probe }))
    }),
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let (name, limit) = (&node.client.name, namespace.options.deadlines.network);
    let mut polled = namespace.await_pod(name, limit, |pod| std::future::ready(pods::is_ready(&pod))).await?;
    if polled.end.is_err()
        && let Some(why) = evidence::last_event(&namespace.api(), name, "Unhealthy").await
    {
        polled.end = Err(ErrorKind::Unreachable.error(why));
    }
    Ok(vec![polled.observe(Path::HttpProbe, name, |()| "Ready".to_owned())])
}
