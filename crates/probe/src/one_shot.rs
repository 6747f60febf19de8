//! Requests that go by a new pod's arguments, and come back in its termination messages.

use k8s_openapi::api::core::v1::Pod;
use nodeproof_agent::{Reply, Request, TASKS_PER_MESSAGE, Task};

use crate::{Seen, channel::encode, harness, lab::Lab, pods, poll::millis};

/// The kubelet keeps 4 KB of a container's message, and 12 KB of a pod's.
pub(crate) const TASKS_PER_POD: usize = 3 * TASKS_PER_MESSAGE;

/// Runs one pod, and gives a reply from each of its containers. With no tasks there is still one.
pub(crate) async fn ask(lab: &Lab<'_>, node: &str, tasks: &[Task]) -> Seen<Vec<Reply>> {
    let (name, deadlines) = (format!("once-{:08x}", fastrand::u32(..)), &lab.options.deadlines);
    let shares: Vec<&[Task]> = if tasks.is_empty() { vec![tasks] } else { tasks.chunks(TASKS_PER_MESSAGE).collect() };
    let container = |(index, tasks): (usize, &&[Task])| {
        let request = Request { deadline_ms: millis(deadlines.network), tasks: tasks.to_vec() };
        lab.container(&format!("{}-{index}", pods::AGENT), &name, &["once", &encode(&request)])
    };
    lab.create::<Pod>(pods::pod(
        &name,
        node,
        &lab.options.tolerate,
        shares.iter().enumerate().map(container).collect(),
    ))
    .await?;

    let failed = |error| harness(&format!("asking the agent on {node} by a one-shot pod"), error);
    let succeeded = |pod: std::sync::Arc<Pod>| std::future::ready(pods::has_succeeded(&pod).map(|()| pod));
    let pod = lab.await_pod(&name, deadlines.pod_start + deadlines.network, succeeded).await?.end.map_err(failed)?;
    (0..shares.len()).map(|index| pods::reply(&pod, &format!("{}-{index}", pods::AGENT)).map_err(failed)).collect()
}
