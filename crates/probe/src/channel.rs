//! How a request reaches the agent in a pod, and how its reply becomes observations.

use std::{net::SocketAddr, time::Duration};

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use nodeproof_agent::{PATH_IN_IMAGE, Reply, Request, Task, TaskResult};
use nodeproof_model::{ErrorKind, Observation, Path, ProbeError, Protocol};
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    time::timeout,
};

use crate::{
    Seen,
    batch::Batcher,
    harness,
    lab::{Lab, Station},
    one_shot,
    poll::{millis, said},
};

const MAX_REPLY_BYTES: u64 = 4 << 20;
/// Beyond a request's own deadline: time to connect, and for an attempt that began just before it.
const SLACK: Duration = Duration::from_secs(20);
/// How long to gather requests, and how many tasks one call takes. They travel in a URL, which proxies hold to 8 KB.
const BY_EXEC: (Duration, usize) = (Duration::from_millis(10), 36);
/// A CNI sets pods up one at a time, so it pays to wait longer for company.
const BY_POD: (Duration, usize) = (Duration::from_millis(300), one_shot::TASKS_PER_POD);

pub(crate) enum Channel {
    Exec,
    /// For a node whose kubelet cannot be reached from the API server.
    OneShot,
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
        Check { path, target_node: Some(to.node.clone()), task }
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
        self.run_with(&self.batcher, lab, checks).await
    }

    /// For a probe that has more to do afterwards, and should not wait for the slowest of the others.
    pub async fn run_alone(&self, lab: &Lab<'_>, checks: Vec<Check>) -> Seen {
        self.run_with(&Batcher::default(), lab, checks).await
    }

    async fn run_with(&self, execs: &Batcher, lab: &Lab<'_>, checks: Vec<Check>) -> Seen {
        let tasks: Vec<Task> = checks.iter().map(|check| check.task.clone()).collect();
        let by_pod = |tasks: Vec<Task>| async move {
            Ok(one_shot::ask(lab, &self.node, &tasks).await?.into_iter().flat_map(|reply| reply.results).collect())
        };
        let results = match self.channel {
            _ if tasks.is_empty() => Vec::new(),
            Channel::Exec => execs.run(tasks, BY_EXEC, |tasks| self.by_exec(lab, tasks)).await?,
            Channel::OneShot => self.batcher.run(tasks, BY_POD, by_pod).await?,
        };
        Ok(checks.into_iter().zip(results).map(|(check, result)| check.observe(&self.node, result)).collect())
    }

    async fn by_exec(&self, lab: &Lab<'_>, tasks: Vec<Task>) -> Seen<Vec<TaskResult>> {
        let deadline = lab.options.deadlines.network;
        let request = Request { deadline_ms: millis(deadline), tasks };
        let limit = deadline + SLACK;
        let timed_out = |_| Err(ErrorKind::ReplyTimeout.error(format!("exec did not answer in {limit:?}")));
        let call = || timeout(limit, exec(lab, &self.client.name, &request)).unwrap_or_else(timed_out);
        // Exec has worked on this pod, so one failure is bad luck. Every task may be done twice.
        let reply = match call().await {
            Err(error) if error.kind != ErrorKind::ReplyTimeout => call().await,
            reply => reply,
        };
        Ok(reply.map_err(|error| harness(&format!("asking the agent on {}", self.node), error))?.results)
    }
}

/// The deadline is the caller's to set.
pub(crate) async fn exec(lab: &Lab<'_>, pod: &str, request: &Request) -> Result<Reply, ProbeError> {
    let command = [PATH_IN_IMAGE.to_owned(), "run".to_owned(), encode(request)];
    let api = lab.api::<Pod>();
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

pub(crate) fn encode(request: &Request) -> String {
    serde_json::json!(request).to_string()
}
