//! Carries out a request: every task at once, each polled to the deadline.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesOrdered};
use nodeproof_agent::{
    Request, Task, TaskResult,
    measure::{BRIEF, PATIENCE, Tried, converge, noting_stalls, sample},
};
use nodeproof_names::ErrorKind;

use crate::{api, denial, dns::Resolver, echo, files, http, limits, net, proxy};

/// Of an answer or an error, so that a termination message holds them all.
const MOST_BYTES: usize = 240;

/// Tasks begin in their order, and an attempt on a file ends before the next task begins.
pub async fn run_all(Request { deadline_ms, tasks }: Request) -> Vec<TaskResult> {
    let one = async |task| {
        let mut result = noting_stalls(run(task, Duration::from_millis(deadline_ms))).await;
        let text = result.end.as_mut().unwrap_or_else(|error| &mut error.message);
        text.truncate(text.floor_char_boundary(MOST_BYTES));
        result
    };
    tasks.iter().map(one).collect::<FuturesOrdered<_>>().collect().await
}

async fn run(task: &Task, deadline: Duration) -> TaskResult {
    // Boxed, since a sample keeps many of them.
    let once = |task, patience| Box::pin(attempt(task, patience));
    let converged = |task| converge(deadline, may_overlap(task), move || once(task, BRIEF));
    match task {
        Task::Sampled { task, sampling } => sample(converged(task).await, *sampling, || once(task, PATIENCE)).await,
        Task::Download { address, expect, least_bits_per_second } => {
            echo::download(deadline, *address, expect, *least_bits_per_second).await
        }
        Task::Hold { address, expect, for_ms, every_ms } => {
            echo::hold(deadline, *address, expect, [*for_ms, *every_ms].map(Duration::from_millis)).await
        }
        Task::Renewed { path } => files::renewed(deadline, path).await,
        // Waiting does not change these.
        Task::OpenFiles { least_soft, least_hard } => TaskResult::of(limits::open_files(*least_soft, *least_hard)),
        Task::Threads { least } => TaskResult::of(limits::threads(*least).await),
        Task::MemoryLimit => TaskResult::of(limits::memory()),
        task => converged(task).await,
    }
}

fn may_overlap(task: &Task) -> bool {
    matches!(task, Task::Echo { .. } | Task::SeenAs { .. } | Task::Dns { .. })
}

async fn attempt(task: &Task, patience: Duration) -> Tried {
    match task {
        Task::Echo { address, protocol, size, expect } => {
            echo::call(*address, *protocol, *size, expect, patience).await
        }
        Task::SeenAs { address, expect, source } => echo::seen_as(*address, expect, *source).await,
        Task::Flow { address, from_port, expect } => echo::on_flow(*address, *from_port, BRIEF).await?.from(expect),
        Task::Connect { address } => net::connected(*address, patience).await,
        Task::Dial { host, port } => {
            net::connected((Resolver::of_pod().address_of(host).await?, *port).into(), patience).await
        }
        Task::Http { tls, host, port, path, status, patience_ms } => {
            http::get(*tls, (host, *port), path, *status, Duration::from_millis(*patience_ms)).await
        }
        Task::Proxy { host, port } => proxy::tunnel(host, *port).await.map(Into::into),
        Task::Api { host, port, user } => api::who_am_i(host, *port, user, patience).await,
        Task::Dns { server, protocol, name, expect } => {
            server.map_or_else(Resolver::of_pod, Resolver::at).check(name, *protocol, *expect, patience).await
        }
        Task::Unresolved { name } => Resolver::of_pod().denies(name).await,
        Task::Denied { host, port, patience_ms, control } => {
            let guarded = (Resolver::of_pod().address_of(host).await?, *port).into();
            denial::denied(guarded, Duration::from_millis(*patience_ms), control).await
        }
        Task::Removed { address, from_port, control } => denial::removed(*address, *from_port, control).await,
        Task::Write { path, content } => files::write(path, content),
        Task::Read { path, content } => files::read(path, content),
        _ => Err(ErrorKind::Io.error("this task cannot be sampled")),
    }
}

#[cfg(test)]
mod tests {
    use nodeproof_agent::{SMALL_PAYLOAD, Sampling};
    use nodeproof_names::Protocol;

    use super::*;
    use crate::server;

    #[tokio::test]
    async fn a_failure_is_retried_until_the_deadline_and_results_keep_their_order() {
        let addresses = ["127.0.0.1:1".parse().unwrap(), server::listen(0, "me").await.unwrap()];
        let tasks = addresses.map(|address| Task::Connect { address }).into();
        let results = run_all(Request { deadline_ms: 500, tasks }).await;
        assert!(results[0].end.is_err() && results[0].elapsed_ms >= 500 && results[0].attempts > 1);
        assert!(results[1].end.is_ok() && results[1].attempts == 1);
    }

    #[tokio::test]
    async fn a_file_is_written_before_the_next_task_reads_it() {
        let directory = tempfile::tempdir().unwrap();
        let (path, content) = (directory.path().join("proof").display().to_string(), "mine".to_owned());
        let tasks = vec![Task::Write { path: path.clone(), content: content.clone() }, Task::Read { path, content }];
        let results = run_all(Request { deadline_ms: 0, tasks }).await;
        assert_eq!(results[1].end.as_deref(), Ok("read the same 4 bytes"));
    }

    #[tokio::test]
    async fn a_sample_is_of_real_exchanges() {
        let (address, expect) = (server::listen(0, "me").await.unwrap(), "me".to_owned());
        let sampling = Sampling { tries: 20, confirm: 0, most_loss: 0.0, most_latency_ms: None, over_ms: 0 };
        for (protocol, size) in [(Protocol::Tcp, SMALL_PAYLOAD), (Protocol::Tcp, 65_000), (Protocol::Udp, 9_000)] {
            let task = Task::Echo { address, protocol, size, expect: expect.clone() }.sampled(sampling);
            let sample = run(&task, Duration::ZERO).await.sample.unwrap();
            assert_eq!((sample.sent, sample.lost), (20, 0));
        }
    }
}
