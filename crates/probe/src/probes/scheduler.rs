//! A pod that the real scheduler places lands on the node and runs.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use nodeproof_model::{Observation, Path};
use tokio::time::Instant;

use crate::{
    Seen, harness,
    lab::{Lab, Running},
    pods,
};

/// Starts a serving agent. It is running only if every observation is a success.
pub(crate) async fn start(lab: &Lab<'_>, name: &str, node: &str) -> Seen<(Vec<Observation>, Option<Running>)> {
    let (start, limit) = (Instant::now(), lab.options.deadlines.pod_start);
    lab.create::<Pod>(pods::pod(name, node, lab.container(pods::AGENT, name, &["serve"]))).await?;

    let placed = lab.await_pod(name, limit, |pod| pods::is_placed(pod, node)).await?;
    let mut seen = vec![placed.observe(Path::Placement, name, |_| format!("placed on {node}"))];
    if placed.end.is_err() {
        return Ok((seen, None));
    }
    let ready = lab.await_pod(name, limit.saturating_sub(start.elapsed()), pods::is_ready).await?;
    seen.push(ready.observe(Path::PodStart, name, |_| "running".to_owned()));
    let Ok(pod) = ready.end else { return Ok((seen, None)) };

    let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let ip = ip.ok_or_else(|| harness(&format!("reading pod {name}"), "it is ready and has no address"))?;
    Ok((seen, Some(Running { name: name.to_owned(), uid: pod.uid().unwrap_or_default(), ip })))
}
