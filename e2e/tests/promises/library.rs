//! `nodeproof-probe` as a program that was written against a7081a9 may use it. Most of the test is that this compiles.

use std::{collections::BTreeMap, time::Duration};

use nodeproof_probe::{Probe::*, *};
use strum::VariantArray;

pub const PROBES: [Probe; 13] = [
    NodeReady,
    CniReady,
    ProxyReady,
    DnsReady,
    StorageClass,
    Scheduler,
    Api,
    Dns,
    PodNetwork,
    Service,
    Storage,
    Kubelet,
    Policy,
];

#[test]
fn probes_keep_their_names_their_order_and_their_needs() {
    const ALL: &[Probe] = Probe::ALL;
    assert!(ALL.iter().filter(|probe| PROBES.contains(probe)).eq(&PROBES) && ALL.is_sorted());
    assert!(Policy < Restart && Restart < Command && Probe::VARIANTS.contains(&Command));
    assert_eq!(("pod-network".parse(), Probe::try_from("restart")), (Ok(PodNetwork), Ok(Restart)));
    assert_eq!("telepathy".parse::<Probe>(), Err(strum::ParseError::VariantNotFound));
    assert_eq!(format!("{Dns:?} {Dns:5}|{} {}", Path::ApiByIp, ErrorKind::NotDenied), "Dns dns  |api-by-ip not-denied");
    assert_eq!(Dns.needs(), [NodeReady, CniReady, ProxyReady, DnsReady, Scheduler]);
    assert_eq!(Storage.needs(), [NodeReady, CniReady, StorageClass, Scheduler]);
    assert!(DnsReady.is_prerequisite() && DnsReady.is_chosen_by(&[Dns]) && !Api.is_chosen_by(&[Dns]));
    let _: &'static str = Dns.proves();
    let exec = Permission::all().find(|permission| permission.resource == "pods/exec");
    assert_eq!(exec.map(|it| (it.to_string(), it.probes)), Some(("get pods/exec".to_owned(), &[Kubelet][..])));
}

#[test]
fn findings_are_built_and_matched_as_before() {
    let error = ProbeError { kind: ErrorKind::Refused, message: "no".to_owned() };
    let mut seen = Observation::new(Path::ClusterIp, "a", Err(error));
    (seen.protocol, seen.family) = (Some(Protocol::Tcp), Some(Family::Ipv4));
    let evidence = vec![Evidence { title: String::new(), text: String::new() }];
    let finding = Finding::observed(Service, "n", vec![seen]).with_evidence(evidence);
    assert!(matches!((finding.probe, &finding.outcome), (Service, Outcome::Observed)) && finding.went_wrong());
    assert!(
        finding.failures().all(|seen| seen.was_lost() && matches!(seen.protocol, Some(Protocol::Tcp | Protocol::Udp)))
    );
    assert_eq!(NodeFacts::named("n").works(Path::NodeToPod), None);
    assert!(!Report::default().is_clean());
}

#[expect(dead_code, reason = "it would take a cluster")]
async fn every_entry_point(client: kube::Client, node: &k8s_openapi::api::core::v1::Node) -> kube::Result<Report> {
    let (mut options, cancel) = (Options::new("agent", ["n"]), CancellationToken::new());
    (options.only, options.skip) = (vec![Dns], BTreeMap::from([(Storage, "why".to_owned())]));
    (options.cni, options.promised, options.concurrency) = (Cni::of("cilium"), options.wants(Api), 1);
    (options.deadlines, options.ruled_out) = (Deadlines::default(), RuledOut::default());
    (options.pull_secret, options.lifetime) = (PullSecret::of(&Default::default()), Duration::MAX);
    let _: (Option<String>, bool) = (reason_to_skip(node, &options.tolerate), can_be_peer(node, &options.peers));
    let namespace: String = options.settle_namespace();
    let _: Vec<Permission> = Permission::lacking(&client, &namespace, [Permission::other("get", "", "nodes")]).await?;
    let _: (Result<(), String>, Vec<String>) =
        (remove_namespaces(&client, &namespace, Duration::MAX).await, remove_expired(&client).await?);

    let prober = || Prober::new(client.clone(), options.clone()).on_finding(|_: &Finding| ());
    let prepared: Prepared = prober().prepare_briefly().await;
    let _: Option<&str> = prepared.cni();
    let (_, cleanup): (Report, _) = prepared.probe_and_leave(&cancel, std::future::ready).await;
    let _: Result<(), String> = tokio::spawn(cleanup).await.unwrap_or(Ok(()));
    prober().prepare().await.probe_and_inspect(&cancel, std::future::ready).await;
    prober().prepare().await.probe(&cancel).await;
    Ok(prober().run(&cancel).await)
}
