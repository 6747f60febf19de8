//! A pod that the real scheduler places lands on the node and runs.

use std::{sync::OnceLock, time::Duration};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{ResourceExt, api::ListParams};
use nodeproof_model::{ErrorKind, Observation, Path};
use tokio::time::Instant;

use crate::{
    Seen, harness,
    lab::{Lab, Running},
    pods,
    poll::Unmet,
};

/// Events are not worth asking for before this.
const USUAL_START: Duration = Duration::from_secs(2);

/// Starts a serving agent. It is running only if every observation is a success.
pub(crate) async fn start(lab: &Lab<'_>, name: &str, node: &str) -> Seen<(Vec<Observation>, Option<Running>)> {
    let (start, limit) = (Instant::now(), lab.options.deadlines.pod_start);
    lab.create::<Pod>(pods::pod(name, node, &lab.options.tolerate, vec![lab.container(pods::AGENT, name, &["serve"])]))
        .await?;

    let placing = Refusals::new(lab, node);
    let placed =
        lab.await_pod(name, limit, |pod| async { placing.weigh(pods::is_placed(&pod, node), 1).map(|()| pod) });
    let placed = placed.await?;
    let mut seen = vec![placed.observe(Path::Placement, name, |_| format!("placed on {node}"))];
    if placed.end.is_err() {
        return Ok((seen, None));
    }
    let (starting, placed_at) = (Refusals::new(lab, node), Instant::now());
    let ready = lab.await_pod(name, limit.saturating_sub(start.elapsed()), |pod| async {
        let (mut state, mut count) = (pods::is_ready(&pod), 1);
        let has_sandbox = pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some());
        if matches!(state, Err(Unmet::Pending(_)))
            && !has_sandbox
            && placed_at.elapsed() > USUAL_START
            && let Some((message, times)) = sandbox_failure(lab, name).await?
        {
            (state, count) = (Err(ErrorKind::Sandbox.error(message).into()), times);
        }
        starting.weigh(state, count).map(|()| pod)
    });
    let ready = ready.await?;
    seen.push(ready.observe(Path::PodStart, name, |_| "running".to_owned()));
    let Ok(pod) = ready.end else { return Ok((seen, None)) };

    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let ip = ip.ok_or_else(|| harness(&format!("reading pod {name}"), "it is ready and has no address"))?;
    Ok((seen, Some(Running { name: name.to_owned(), uid: pod.uid().unwrap_or_default(), ip })))
}

/// The last failure to make the pod's sandbox, and how many there have been. Only events tell of them.
async fn sandbox_failure(lab: &Lab<'_>, pod: &str) -> kube::Result<Option<(String, i32)>> {
    let about = ListParams::default().fields(&format!("involvedObject.name={pod},reason=FailedCreatePodSandBox"));
    let events = lab.api::<Event>().list(&about).await?.items;
    let count = events.iter().map(|event| event.count.unwrap_or(1)).fold(0, i32::saturating_add);
    Ok(events.last().map(|event| (event.message.clone().unwrap_or_default(), count)))
}

/// Tells a pod that is being refused from one that is slow, and is less patient with the first.
struct Refusals<'a> {
    lab: &'a Lab<'a>,
    node: &'a str,
    since: OnceLock<Instant>,
}

impl<'a> Refusals<'a> {
    fn new(lab: &'a Lab<'a>, node: &'a str) -> Self {
        Refusals { lab, node, since: OnceLock::new() }
    }

    /// `count` is how often the refusal has happened.
    fn weigh(&self, state: Result<(), Unmet>, count: i32) -> Result<(), Unmet> {
        let options = self.lab.options;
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
