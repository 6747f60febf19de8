//! The API server calls a pod on the node, as it would an admission webhook.

use std::{sync::OnceLock, time::Duration};

use futures::FutureExt;
use nodeproof_agent::{
    HTTP_PORT, TaskResult, greeting,
    measure::{Answer, converge, sample},
};
use nodeproof_model::{ErrorKind, Protocol, text};
use tokio::time::timeout;

use crate::{
    api_error::{has_code, refusal, said},
    declaration::*,
    harness, skip,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Webhook,
    proves: "the API server reaches a pod on the node, as it would a webhook",
    needs: &[Probe::Scheduler],
    layer: 114,
    advice: "Look at the firewalls and routes between the control plane and the node's pods.",
    paths: &[(
        &[Path::ApiToPod],
        "A request through `pods/proxy` to port 9443, which the API server dials as it does a webhook's. No webhook \
             is registered",
    )],
    optional: &[(&["get"], "", "pods/proxy", Scope::Own)],
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

/// Half of what a webhook gets by default.
const PATIENCE: Duration = Duration::from_secs(5);

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let (pod, refused) = (&node.client, OnceLock::new());
    let path = format!("/api/v1/namespaces/{}/pods/{}:{HTTP_PORT}/proxy/", namespace.name, pod.name);
    let request = http::Request::get(path).body(Vec::new()).map_err(|error| harness("making a request", error))?;
    let attempt = || async {
        match timeout(PATIENCE, namespace.cluster.client.request_text(request.clone())).await {
            Ok(Ok(body)) if body == greeting(&namespace.identity(&pod.name)) => Ok(Answer::from(body)),
            Ok(Ok(body)) => Err(ErrorKind::WrongAnswer.error(format!("got {body:.100?}"))),
            Ok(Err(error)) if let Some(why) = refusal(&error) => Ok(refused.get_or_init(|| why).clone().into()),
            Ok(Err(error)) => {
                let kind = if has_code(&error, 503) { ErrorKind::Unreachable } else { ErrorKind::Http };
                Err(kind.error(text::head(&said(&error), 300)))
            }
            Err(_) => Err(ErrorKind::ReplyTimeout.error(format!("the API server got no answer in {PATIENCE:?}"))),
        }
    };
    let observe = |result: TaskResult| {
        let mut seen = result.observe(Path::ApiToPod, std::net::SocketAddr::new(pod.ip, HTTP_PORT).to_string());
        (seen.target_node, seen.address, seen.protocol) = (Some(node.name.clone()), Some(pod.ip), Some(Protocol::Tcp));
        seen
    };
    let (deadline, until) = (namespace.options.deadlines.network, |deadline| converge(deadline, false, attempt));
    let converged = match &namespace.options.waits {
        Some(waits) => {
            let request = [observe(TaskResult::of(Ok(String::new())))];
            waits.patiently(deadline, &request, |_, deadline| until(deadline).map(|it| Ok(vec![it]))).await?.remove(0)
        }
        None => until(deadline).await,
    };
    refused.get().map_or(Ok(()), |why| Err(skip(why)))?;
    Ok(vec![observe(sample(converged, namespace.options.light_sampling(), attempt).await)])
}
