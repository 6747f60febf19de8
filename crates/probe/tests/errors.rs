//! What a round does after a probe has ended as an error.

use std::error::Error;

use nodeproof_agent::{Task, TaskResult};
use nodeproof_probe::{CancellationToken, ErrorKind, Options, Outcome, Probe, Prober};
use nodeproof_simulator::{Cluster, Server};

fn stall_of_echoes(task: &Task) -> Option<TaskResult> {
    match task {
        Task::Sampled { task, .. } => stall_of_echoes(task),
        Task::Echo { .. } => {
            Some(TaskResult { stalled_ms: Some(3000), ..TaskResult::of(Err(ErrorKind::ReplyTimeout.error("none"))) })
        }
        _ => None,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_transfer_is_tried_on_links_that_could_not_be_probed() -> Result<(), Box<dyn Error>> {
    let mut cluster = Cluster::of(2);
    cluster.mishap = Some(stall_of_echoes);
    let server = Server::start(cluster).await?;
    let config = kube::Config::new(server.url.parse()?);

    let report =
        Prober::new(config.try_into()?, Options::new("agent", ["n1", "n2"])).run(&CancellationToken::new()).await;
    for node in ["n1", "n2"] {
        let of = |probe| report.findings.iter().find(|it| it.probe == probe && it.node == node).map(|it| &it.outcome);
        let links = of(Probe::PodNetwork);
        assert!(matches!(links, Some(Outcome::Error { message }) if message.contains("starved")), "{links:?}");
        assert_eq!(of(Probe::Throughput), links);
    }
    Ok(())
}
