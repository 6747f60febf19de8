//! The probe crate, used as anyone's code would use it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{Api, ResourceExt, api::ListParams};
use nodeproof_probe::{CancellationToken, Finding, Options, Outcome, Path, Probe, Prober, Report};

use crate::shared::{Healthy, healthy};

pub async fn options(healthy: &Healthy, only: Probe) -> Result<Options> {
    let images = healthy.cluster.control_plane().run(&["ctr", "-n", "k8s.io", "images", "ls", "-q"]).await?;
    let image = images.lines().find(|image| image.contains("nodeproof-agent")).context("the agent is not loaded")?;
    let mut options = Options::new(image, [&healthy.run.workers[0].name]);
    options.only = vec![only];
    Ok(options)
}

fn finding<'a>(healthy: &Healthy, report: &'a Report, probe: Probe) -> Result<&'a Finding> {
    let on_worker = |finding: &&Finding| finding.probe == probe && finding.node == healthy.run.workers[0].name;
    report.findings.iter().find(on_worker).with_context(|| format!("no {probe} in {report:?}"))
}

/// The probes' namespaces that no one has asked to delete.
pub async fn open_namespaces(healthy: &Healthy) -> Result<Vec<String>> {
    let ours = ListParams::default().labels("app.kubernetes.io/managed-by=nodeproof");
    let namespaces = Api::<Namespace>::all(healthy.access.client.clone()).list(&ours).await?;
    Ok(namespaces.iter().filter(|one| one.metadata.deletion_timestamp.is_none()).map(ResourceExt::name_any).collect())
}

/// A prober, and a token that is cancelled once a probe pod runs.
fn until_a_pod_runs(healthy: &Healthy, options: Options) -> (Prober, CancellationToken) {
    let token = CancellationToken::new();
    let running = token.clone();
    let prober = Prober::new(healthy.access.client.clone(), options).on_finding(move |finding| {
        if finding.probe == Probe::Scheduler {
            running.cancel();
        }
    });
    (prober, token)
}

pub async fn cancelling_still_cleans_up() -> Result<()> {
    let healthy = healthy().await?;
    let (prober, cancel) = until_a_pod_runs(healthy, options(healthy, Probe::PodNetwork).await?);
    let report = prober.run(&cancel).await;
    assert!(report.cancelled && !report.is_clean() && report.cleanup_error.is_none(), "{report:?}");
    assert_eq!(open_namespaces(healthy).await?, [""; 0]);
    let pods =
        Api::<Pod>::all(healthy.access.client.clone()).list(&ListParams::default().labels("nodeproof/pod")).await?;
    assert_eq!(pods.items.len(), 0);
    Ok(())
}

pub async fn objects_that_someone_else_deleted_are_tolerated() -> Result<()> {
    let healthy = healthy().await?;
    let (client, never) = (&healthy.access.client, CancellationToken::new());
    let mut options = options(healthy, Probe::Dns).await?;
    options.deadlines.network = Duration::from_secs(3);

    let prepared = Prober::new(client.clone(), options.clone()).prepare().await;
    let services = Api::<Service>::namespaced(client.clone(), "kube-system");
    let mut dns = services.get("kube-dns").await?;
    services.delete("kube-dns", &Default::default()).await?;
    let report = prepared.probe(&never).await;
    (dns.metadata.resource_version, dns.metadata.uid, dns.metadata.managed_fields) = (None, None, None);
    services.create(&Default::default(), &dns).await?;
    assert!(finding(healthy, &report, Probe::Dns)?.failures().any(|seen| seen.path == Path::DnsEndpoints));
    assert_eq!(report.cleanup_error, None);

    // The round is held up until its namespace is wholly gone, so that its own cleanup finds nothing.
    let (prober, running) = until_a_pod_runs(healthy, options);
    let mut round = Box::pin(prober.run(&running));
    tokio::select! {
        biased;
        () = running.cancelled() => {}
        report = &mut round => anyhow::bail!("no pod ran: {report:?}"),
    }
    let namespaces = Api::<Namespace>::all(client.clone());
    for name in open_namespaces(healthy).await? {
        namespaces.delete(&name, &Default::default()).await?;
        let gone = || async {
            anyhow::ensure!(namespaces.get_opt(&name).await?.is_none(), "it is still there");
            Ok(())
        };
        nodeproof_host::retry(Duration::from_secs(120), "waiting for the namespace to go", gone).await?;
    }
    assert_eq!(round.await.cleanup_error, None);
    healthy.check("--only dns", 0).await.map(drop)
}

pub async fn a_pod_that_cannot_start_carries_its_evidence() -> Result<()> {
    let healthy = healthy().await?;
    let mut options = options(healthy, Probe::Api).await?;
    // The wait ends some time after the kubelet has given up on the image, however long it takes to get that far.
    options.agent_image = "localhost:1/absent:1".to_owned();
    let report = Prober::new(healthy.access.client.clone(), options).run(&CancellationToken::new()).await;

    let scheduler = finding(healthy, &report, Probe::Scheduler)?;
    assert!(scheduler.failures().all(|seen| seen.path == Path::PodStart) && !scheduler.is_clean());
    let evidence = &scheduler.evidence.first().context("no evidence")?.text;
    for part in ["is Pending", "Failed to pull image", "Log of agent"] {
        assert!(evidence.contains(part), "{part}: {evidence}");
    }
    assert!(!evidence.contains("Status {"), "{evidence}");
    assert_eq!(finding(healthy, &report, Probe::Api)?.outcome, Outcome::Blocked { by: Probe::Scheduler });
    Ok(())
}
