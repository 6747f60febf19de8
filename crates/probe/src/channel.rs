//! How a request reaches the agent in a pod, and how its reply becomes observations.

use std::{net::SocketAddr, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use nodeproof_agent::{PATH_IN_IMAGE, Reply, Request, Task, TaskResult};
use nodeproof_model::{ErrorKind, Observation, Path, ProbeError, Protocol};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::{
    Seen, harness,
    lab::{Lab, Station},
    one_shot::Batcher,
    poll::millis,
};

const MAX_REPLY_BYTES: u64 = 4 << 20;
/// Beyond a request's own deadline: time to connect, and for an attempt that began just before it.
const SLACK: Duration = Duration::from_secs(20);

pub(crate) enum Channel {
    Exec,
    /// For a node whose kubelet cannot be reached from the API server.
    OneShot(Batcher),
}

/// A task, and what its result will be an observation of.
pub(crate) struct Check {
    pub path: Path,
    pub target_node: Option<String>,
    pub task: Task,
}

impl Check {
    pub fn new(path: Path, task: Task) -> Check {
        Check { path, target_node: None, task }
    }

    /// An exchange that the serving pod of `to` has to answer, whatever the address.
    pub fn echo(lab: &Lab, path: Path, to: &Station, address: SocketAddr, protocol: Protocol, size: u32) -> Check {
        let task = Task::Echo { address, protocol, size, expect: lab.identity(&to.server.name) };
        Check { path, target_node: Some(to.node.name.clone()), task }
    }

    pub fn observe(self, source: &str, result: TaskResult) -> Observation {
        let mut seen = self.task.observe(self.path, source, result);
        seen.target_node = self.target_node;
        seen
    }
}

impl Station {
    /// Runs checks at the same time from this node's client pod, each until the network deadline.
    pub async fn run(&self, lab: &Lab<'_>, checks: Vec<Check>) -> Seen {
        let deadline = lab.options.deadlines.network;
        let tasks: Vec<Task> = checks.iter().map(|check| check.task.clone()).collect();
        let doing = format!("asking the agent on {}", self.node.name);
        let results: Vec<TaskResult> = match &self.channel {
            _ if tasks.is_empty() => Vec::new(),
            Channel::Exec => {
                let request = Request { deadline_ms: millis(deadline), tasks };
                exec(lab, &self.client.name, &request, deadline + SLACK)
                    .await
                    .map_err(|error| harness(&doing, error))?
                    .results
            }
            Channel::OneShot(batcher) => batcher.run(lab, &self.node.name, tasks).await?,
        };
        if results.len() != checks.len() {
            return Err(harness(&doing, format!("{} results came back for {} tasks", results.len(), checks.len())));
        }
        Ok(checks.into_iter().zip(results).map(|(check, result)| check.observe(&self.node.name, result)).collect())
    }
}

pub(crate) async fn exec(lab: &Lab<'_>, pod: &str, request: &Request, limit: Duration) -> Result<Reply, ProbeError> {
    let call = async {
        let command = [PATH_IN_IMAGE.to_owned(), "run".to_owned(), encode(request)];
        let api = lab.api::<Pod>();
        let mut process =
            api.exec(pod, command, &AttachParams::default()).await.map_err(|error| ErrorKind::Http.error(error))?;
        // Both pipes are small, so they are drained together.
        let status = process.take_status();
        let (stdout, stderr) = tokio::join!(drain(process.stdout()), drain(process.stderr()));
        match (serde_json::from_str(&stdout), status) {
            (Ok(reply), _) => Ok(reply),
            (Err(_), status) => {
                let status = futures::future::OptionFuture::from(status).await.flatten();
                let why = status.and_then(|status| status.message).unwrap_or_default();
                Err(ErrorKind::WrongAnswer.error(format!("the agent gave no reply: {why} {}", stderr.trim())))
            }
        }
    };
    let timed_out = |_| Err(ErrorKind::ReplyTimeout.error(format!("exec did not answer in {limit:?}")));
    tokio::time::timeout(limit, call).await.unwrap_or_else(timed_out)
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // A broken pipe leaves a cut reply, which then fails to parse.
        let _ = pipe.take(MAX_REPLY_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

pub(crate) fn encode(request: &Request) -> String {
    serde_json::json!(request).to_string()
}
