//! Pods may start while calico-node gets ready, and that changes no finding.

use std::{
    collections::BTreeMap,
    error::Error,
    sync::mpsc,
    time::{Duration, Instant},
};

use nodeproof_probe::{
    CancellationToken, Finding, Observation, Options, Outcome, Path, Probe, Prober, Report, RuledOut,
};
use nodeproof_simulator::{Cluster, Server};
use serde_json::json;
use tokio::time::{sleep, timeout};

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const AMPLE: Duration = Duration::from_secs(60);
const BRIEF: Duration = Duration::from_millis(500);

/// Two workers. The first one's calico-node has just started.
async fn cluster() -> Fallible<Server> {
    let (mut cluster, now) = (Cluster::of(2), "2026-01-01T00:00:00Z");
    let status = json!({
        "conditions": [{ "type": "Ready", "status": "False", "lastTransitionTime": now }],
        "containerStatuses": [{ "state": { "running": { "startedAt": now } } }],
    });
    cluster.set_daemon_status("calico-node", "n1", status);
    let annotations = json!({ "projectcalico.org/IPv4VXLANTunnelAddr": "10.1.0.1" });
    cluster.change("n1", &json!({ "metadata": { "annotations": annotations } }));
    Ok(Server::start(cluster).await?)
}

fn prober(server: &Server, change: impl FnOnce(&mut Options)) -> Fallible<Prober> {
    let mut options = Options::new("agent", ["n1", "n2"]);
    change(&mut options);
    Ok(Prober::new(kube::Config::new(server.url.parse()?).try_into()?, options))
}

/// Runs a round, and does `then` a while after all of its pods have been created.
async fn probe_briefly(server: &Server, prober: Prober, then: impl FnOnce()) -> Fallible<Report> {
    let round = async { Ok(prober.prepare_briefly().await.probe(&CancellationToken::new()).await) };
    let meanwhile = timeout(AMPLE, async {
        while server.cluster().requests.get("POST pods") < Some(&7) {
            sleep(BRIEF / 10).await;
        }
        sleep(2 * BRIEF).await;
        then();
    });
    Ok(tokio::try_join!(round, meanwhile)?.0)
}

/// The findings on the first worker and their times, if its calico-node turns ready, and with it the provisioner.
async fn once_it_is_ready(server: &Server, change: impl FnOnce(&mut Options)) -> Fallible<Vec<(Finding, Instant)>> {
    let (sender, found) = mpsc::channel();
    let prober =
        prober(server, change)?.on_finding(move |finding| drop(sender.send((finding.clone(), Instant::now()))));
    let ready = json!({ "conditions": [{ "type": "Ready", "status": "True" }] });
    let turn_ready = || {
        server.cluster().bind_claims();
        server.cluster().set_daemon_status("calico-node", "n1", ready);
    };
    probe_briefly(server, prober, turn_ready).await?;
    Ok(found.try_iter().filter(|(finding, _)| finding.node == "n1").collect())
}

#[tokio::test(flavor = "multi_thread")]
async fn pods_start_at_once_and_are_judged_when_calico_node_is_ready() -> Fallible {
    let (found, _): (Vec<_>, Vec<_>) = once_it_is_ready(&cluster().await?, |_| ()).await?.into_iter().unzip();
    let awaited = found.iter().position(|finding| finding.probe == Probe::CniReady).ok_or("it was not awaited")?;
    assert!(found[..awaited].iter().all(|finding| finding.probe.is_prerequisite()), "{found:?}");
    for probe in [Probe::CniReady, Probe::Scheduler, Probe::PodNetwork, Probe::Storage, Probe::Deletion] {
        assert!(found.iter().any(|finding| finding.probe == probe && finding.is_clean()), "{probe}: {found:?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_has_its_whole_deadline_once_calico_node_is_ready() -> Fallible {
    let server = cluster().await?;
    server.cluster().phases.insert("n1".to_owned(), "Pending");
    let found = once_it_is_ready(&server, |options| options.deadlines.pod_start = BRIEF).await?;
    let of = |probe| found.iter().find(|(finding, _)| finding.probe == probe).ok_or("it has no finding");
    let ((_, ready_at), (scheduler, given_up_at)) = (of(Probe::CniReady)?, of(Probe::Scheduler)?);
    assert!(scheduler.went_wrong() && *given_up_at >= *ready_at + BRIEF, "{found:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_claim_is_not_given_up_before_calico_node_is_ready() -> Fallible {
    let server = cluster().await?;
    server.cluster().leaves_claims_pending = true;
    let found = once_it_is_ready(&server, |options| options.deadlines.storage = BRIEF).await?;
    let storage = found.iter().map(|(finding, _)| finding).find(|finding| finding.probe == Probe::Storage);
    let claim = storage.and_then(|finding| finding.observations.iter().find(|seen| seen.path == Path::Claim));
    assert!(claim.is_some_and(Observation::worked), "{storage:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_calico_node_that_never_gets_ready_blocks_as_much_as_without_the_head_start() -> Fallible {
    let outcomes = |report: Report| {
        BTreeMap::from_iter(
            report.findings.into_iter().map(|it| ((it.node.clone(), it.probe), (it.is_clean(), it.outcome))),
        )
    };
    let (one, other, ruled_out) = (cluster().await?, cluster().await?, RuledOut::default());
    let share = |options: &mut Options| options.ruled_out = ruled_out.clone();
    let early = outcomes(probe_briefly(&one, prober(&one, share)?, || ruled_out.insert("n1")).await?);
    assert_eq!(early[&("n1".to_owned(), Probe::Scheduler)].1, Outcome::Blocked { by: Probe::CniReady });
    assert_eq!(early, outcomes(prober(&other, share)?.run(&CancellationToken::new()).await));
    Ok(())
}
