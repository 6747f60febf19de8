//! Requests that go by a new pod's arguments, and come back in its termination messages.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::{channel::oneshot, future::try_join_all};
use k8s_openapi::api::core::v1::Pod;
use nodeproof_agent::{Reply, Request, TASKS_PER_MESSAGE, Task, TaskResult};

use crate::{Seen, channel::encode, harness, lab::Lab, pods, poll::millis};

/// The kubelet keeps 4 KB of a container's message, and 12 KB of a pod's.
const MESSAGES_PER_POD: usize = 3;
/// Probes set off together, so this is enough for their requests to meet.
const GATHERING: Duration = Duration::from_millis(300);

type Waiting = (Vec<Task>, oneshot::Sender<Seen<Vec<TaskResult>>>);

/// Lets requests share a pod. A CNI sets pods up one at a time, so a pod for each would be slow.
#[derive(Default)]
pub(crate) struct Batcher(Mutex<Vec<Waiting>>);

impl Batcher {
    pub async fn run(&self, lab: &Lab<'_>, node: &str, tasks: Vec<Task>) -> Seen<Vec<TaskResult>> {
        let (sender, receiver) = oneshot::channel();
        let queue = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = {
            let mut queue = queue();
            queue.push((tasks, sender));
            queue.len() == 1
        };
        // The first caller does the work for all.
        if is_first {
            tokio::time::sleep(GATHERING).await;
            let batch = std::mem::take(&mut *queue());
            let all: Vec<Task> = batch.iter().flat_map(|(tasks, _)| tasks.clone()).collect();
            let replies =
                try_join_all(all.chunks(TASKS_PER_MESSAGE * MESSAGES_PER_POD).map(|tasks| ask(lab, node, tasks))).await;
            let mut results = replies.map(|replies| replies.into_iter().flatten().flat_map(|reply| reply.results));
            for (tasks, sender) in batch {
                // A caller that has gone needs no answer.
                let _ = sender
                    .send(results.as_mut().map(|rest| rest.take(tasks.len()).collect()).map_err(|why| why.clone()));
            }
        }
        receiver.await.map_err(|_| harness(&format!("asking the agent on {node}"), "the request was dropped"))?
    }
}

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
    let pod = lab.await_success(&name, deadlines.pod_start + deadlines.network).await?.end.map_err(failed)?;
    (0..shares.len()).map(|index| pods::reply(&pod, &format!("{}-{index}", pods::AGENT)).map_err(failed)).collect()
}
