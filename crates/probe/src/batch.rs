//! Lets the requests of several probes share a one-shot pod.

use std::{
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::{channel::oneshot, future::try_join_all};
use nodeproof_agent::{Task, TaskResult};

use crate::{Seen, harness};

type Waiting = (Vec<Task>, oneshot::Sender<Seen<Vec<TaskResult>>>);

#[derive(Default)]
pub(crate) struct Batcher(Mutex<Vec<Waiting>>);

impl Batcher {
    /// Collects requests for the time of `gathering`, and gives `call` at most `most` tasks at once.
    pub async fn run<F: Future<Output = Seen<Vec<TaskResult>>>>(
        &self,
        tasks: Vec<Task>,
        (gathering, most): (Duration, usize),
        call: impl Fn(Vec<Task>) -> F,
    ) -> Seen<Vec<TaskResult>> {
        let (sender, receiver) = oneshot::channel();
        let queue = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = {
            let mut queue = queue();
            queue.push((tasks, sender));
            queue.len() == 1
        };
        // The first caller does the work for all.
        if is_first {
            tokio::time::sleep(gathering).await;
            let batch = std::mem::take(&mut *queue());
            let all: Vec<Task> = batch.iter().flat_map(|(tasks, _)| tasks.clone()).collect();
            let calls = all.chunks(most).map(|tasks| {
                let (asked, results) = (tasks.len(), call(tasks.to_vec()));
                async move {
                    match results.await? {
                        results if results.len() == asked => Ok(results),
                        few => {
                            Err(harness("asking the agent", format!("{} results came for {asked} tasks", few.len())))
                        }
                    }
                }
            });
            let mut results = try_join_all(calls).await.map(|replies| replies.into_iter().flatten());
            for (tasks, sender) in batch {
                // A caller that has gone needs no answer.
                let _ = sender
                    .send(results.as_mut().map(|rest| rest.take(tasks.len()).collect()).map_err(|why| why.clone()));
            }
        }
        receiver.await.map_err(|_| harness("asking the agent", "the request was dropped"))?
    }
}
