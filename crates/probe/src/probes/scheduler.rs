//! A pod that the real scheduler places lands on the node and runs.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, Observation};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::{declaration::*, harness, namespace::waiting::pull_in, pods, poll::Unmet, probed_node::Running};

pub(crate) const PROBE: Declaration = Declaration {
    probe: Probe::Scheduler,
    proves: "the scheduler places a pod on the node, and it runs",
    needs: &[Probe::CniReady],
    layer: 60,
    advice: "Look at the probe pod's events, the node's taints, and the kubelet's journal.",
    paths: &[(
        &[Path::Placement, Path::PodStart],
        "The real scheduler places the pods, by node affinity, and they run. They tolerate only the \
             quarantine's, the control plane's and the pools' taints, and those that flags name",
    )],
    on_control_plane: true,
    ..USUAL
};

/// Events are not worth asking for sooner than this, or more often.
const USUAL_START: Duration = Duration::from_secs(2);

/// Starts a serving agent. It is running only if every observation is a success.
pub(crate) async fn start(
    namespace: &ProbeNamespace,
    pod: Value,
    name: &str,
    node: &str,
) -> Seen<(Vec<Observation>, Option<Running>)> {
    let limit = namespace.options.deadlines.pod_start;
    let (seen, pod) = start_until(namespace, pod, (name, node), limit, pods::is_running).await?;
    let Some(pod) = pod else { return Ok((seen, None)) };
    let mut ips = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten()).flat_map(|one| one.ip.parse());
    let ip = ips.next().ok_or_else(|| harness(&format!("reading pod {name}"), "it is ready and has no address"))?;
    let (name, uid) = (name.to_owned(), pod.uid().unwrap_or_default());
    Ok((
        seen,
        Some(Running { name, uid, ip, second_ip: ips.next(), exec: Default::default(), failed: Default::default() }),
    ))
}

/// Creates any pod, and gives it if it is placed and `has_started` in time.
pub(crate) async fn start_until(
    namespace: &ProbeNamespace,
    pod: Value,
    (name, node): (&str, &str),
    limit: Duration,
    has_started: fn(&Pod) -> Result<(), Unmet>,
) -> Seen<(Vec<Observation>, Option<Arc<Pod>>)> {
    let start = Instant::now();
    namespace.create_pod(pod).await?;
    let start = start.max(*namespace.nodes_awaited_at.wait().await);

    let placing = Refusals::new(namespace, node);
    let placed =
        namespace.await_pod(name, limit, |pod| std::future::ready(placing.weigh(pods::is_placed(&pod, node), 1)));
    let placed = placed.await?;
    let mut seen = vec![placed.observe(Path::Placement, name, |_| format!("placed on {node}"))];
    if placed.end.is_err() {
        namespace.had_room_for(name)?;
        return Ok((seen, None));
    }
    let (starting, last_look) = (Refusals::new(namespace, node), Mutex::new((Instant::now(), None)));
    let ready = namespace.await_pod(name, limit.saturating_sub(start.elapsed()), |pod| async {
        let (mut state, mut count) = (has_started(&pod), 1);
        let has_sandbox = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
        if matches!(state, Err(Unmet::Pending(_))) && !has_sandbox {
            let mut last_look = last_look.lock().await;
            if last_look.0.elapsed() > USUAL_START {
                *last_look = (Instant::now(), sandbox_failure(namespace, name, node).await?);
            }
            if let Some((message, times)) = &last_look.1 {
                (state, count) = (Err(ErrorKind::Sandbox.error(message).into()), *times);
            }
        }
        starting.weigh(state, count).map(|()| pod)
    });
    let ready = ready.await?;
    seen.push(ready.observe(Path::PodStart, name, |_| "running".to_owned()));
    Ok((seen, ready.end.ok()))
}

/// The last failure to make the pod's sandbox, and how many there have been. Only events tell of them.
async fn sandbox_failure(namespace: &ProbeNamespace, pod: &str, node: &str) -> kube::Result<Option<(String, i32)>> {
    let about = ListParams::default().fields(&format!("involvedObject.name={pod}"));
    let mut events = namespace.api::<Event>().list(&about).await?.items;
    if pull_in(&events).is_some() {
        namespace.cluster.notices.awaits(node, "it to pull an image");
        // A sandbox that has failed before is there now.
        return Ok(None);
    }
    events.retain(|event| event.reason.as_deref() == Some("FailedCreatePodSandBox"));
    let count = events.iter().map(|event| event.count.unwrap_or(1)).fold(0, i32::saturating_add);
    Ok(events.last().map(|event| (event.message.clone().unwrap_or_default(), count)))
}

/// Tells a pod that is being refused from one that is slow, and is less patient with the first.
struct Refusals<'a> {
    namespace: &'a ProbeNamespace,
    node: &'a str,
    since: OnceLock<Instant>,
}

impl<'a> Refusals<'a> {
    fn new(namespace: &'a ProbeNamespace, node: &'a str) -> Self {
        Refusals { namespace, node, since: OnceLock::new() }
    }

    /// `count` is how often the refusal has happened.
    fn weigh(&self, state: Result<(), Unmet>, count: i32) -> Result<(), Unmet> {
        let options = &self.namespace.options;
        let Err(Unmet::Pending(error)) = state else { return state };
        let refused = matches!(error.kind, ErrorKind::Unschedulable | ErrorKind::Image | ErrorKind::Sandbox);
        let too_long = refused && self.since.get_or_init(Instant::now).elapsed() >= options.deadlines.pod_refused;
        // The kubelet may take that long to try a sandbox again, and one failure can be bad luck.
        if too_long && (error.kind != ErrorKind::Sandbox || count > 1) {
            return Err(Unmet::Final(error));
        }
        Err(options.ruled_out.settle(self.node, error))
    }
}
