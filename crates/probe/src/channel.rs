//! The two ways to an agent: exec, and a one-shot pod that has the request in its arguments and the reply in its termination messages.

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use nodeproof_agent::{PATH_IN_IMAGE, Reply, Request, TASKS_PER_MESSAGE, Task};
use nodeproof_model::{ErrorKind, ProbeError};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    Seen, harness,
    namespace::ProbeNamespace,
    pods,
    poll::{millis, said},
};

const MAX_REPLY_BYTES: u64 = 4 << 20;
/// The kubelet keeps 4 KB of a container's message, and 12 KB of a pod's.
pub(crate) const TASKS_PER_POD: usize = 3 * TASKS_PER_MESSAGE;

/// The deadline is the caller's to set.
pub(crate) async fn exec(namespace: &ProbeNamespace, pod: &str, request: &Request) -> Result<Reply, ProbeError> {
    let command = [PATH_IN_IMAGE.to_owned(), "run".to_owned(), encode(request)];
    let api = namespace.api::<Pod>();
    let mut process =
        api.exec(pod, command, &AttachParams::default()).await.map_err(|error| ErrorKind::Http.error(said(&error)))?;
    // Both pipes are small, so they are drained together.
    let status = process.take_status();
    let (stdout, stderr) = tokio::join!(drain(process.stdout()), drain(process.stderr()));
    if let Ok(reply) = serde_json::from_str(&stdout) {
        return Ok(reply);
    }
    let status = futures::future::OptionFuture::from(status).await.flatten();
    let why = status.and_then(|status| status.message).unwrap_or_default();
    Err(ErrorKind::WrongAnswer.error(format!("the agent gave no reply: {why} {}", stderr.trim())))
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // A broken pipe leaves a cut reply, which then fails to parse.
        let _ = pipe.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Runs one pod, and gives a reply from each of its containers. With no tasks there is still one.
pub(crate) async fn one_shot(namespace: &ProbeNamespace, node: &str, tasks: &[Task]) -> Seen<Vec<Reply>> {
    let (name, deadlines) = (format!("once-{:08x}", fastrand::u32(..)), &namespace.options.deadlines);
    let shares: Vec<&[Task]> = if tasks.is_empty() { vec![tasks] } else { tasks.chunks(TASKS_PER_MESSAGE).collect() };
    let container = |(index, tasks): (usize, &&[Task])| {
        let request = Request { deadline_ms: millis(deadlines.network), tasks: tasks.to_vec() };
        namespace.container(&format!("{}-{index}", pods::AGENT), &name, &["once", &encode(&request)])
    };
    let containers = shares.iter().enumerate().map(container).collect();
    namespace.create::<Pod>(pods::pod(&name, node, &namespace.options.tolerate, containers)).await?;

    let failed = |error| harness(&format!("asking the agent on {node} by a one-shot pod"), error);
    let succeeded = |pod: std::sync::Arc<Pod>| std::future::ready(pods::has_succeeded(&pod).map(|()| pod));
    let pod =
        namespace.await_pod(&name, deadlines.pod_start + deadlines.network, succeeded).await?.end.map_err(failed)?;
    (0..shares.len()).map(|index| pods::reply(&pod, &format!("{}-{index}", pods::AGENT)).map_err(failed)).collect()
}

pub(crate) fn encode(request: &Request) -> String {
    serde_json::json!(request).to_string()
}
