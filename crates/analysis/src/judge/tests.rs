//! Each test breaks some observations of a healthy cluster and states the whole judgement.

use nodeproof_model::{ErrorKind, NodeFacts, Observation, Outcome, Path, Probe};

use super::*;

mod others;

const PROBES: [Probe; 4] = [Probe::Api, Probe::Dns, Probe::PodNetwork, Probe::Service];

struct Cluster {
    workers: Vec<String>,
    peers: Vec<String>,
    nodes: Vec<NodeFacts>,
    findings: Vec<Finding>,
}

fn seen(path: Path, source: &str, target: Option<&str>) -> Observation {
    let mut seen = Observation::new(path, "target", Ok("fine".to_owned()));
    (seen.source_node, seen.target_node) = (Some(source.to_owned()), target.map(str::to_owned));
    seen
}

/// The given workers, and a control plane `cp` that serves DNS.
fn healthy(workers: &[&str]) -> Cluster {
    let dns = |node| {
        let lookups = vec![seen(Path::DnsResolver, node, None), seen(Path::DnsEndpoint, node, Some("cp"))];
        Finding::observed(Probe::Dns, node, lookups)
    };
    let mut findings = vec![dns("cp")];
    for &worker in workers {
        let others = || workers.iter().copied().chain(["cp"]).filter(|other| *other != worker);
        let both_ways =
            |other| [seen(Path::CrossNode, worker, Some(other)), seen(Path::CrossNode, other, Some(worker))];
        let mesh = others().flat_map(both_ways).chain([seen(Path::SameNode, worker, Some(worker))]);
        let services = others().map(|other| seen(Path::ClusterIp, worker, Some(other)));
        findings.extend([
            Finding::observed(
                Probe::Api,
                worker,
                vec![seen(Path::ApiByIp, worker, None), seen(Path::ApiByName, worker, None)],
            ),
            dns(worker),
            Finding::observed(Probe::PodNetwork, worker, mesh.collect()),
            Finding::observed(Probe::Service, worker, services.collect()),
        ]);
    }
    let nodes = workers.iter().map(|name| NodeFacts::named(*name)).collect();
    Cluster { workers: workers.iter().map(|name| name.to_string()).collect(), peers: Vec::new(), nodes, findings }
}

fn from(seen: &Observation, node: &str) -> bool {
    seen.source_node.as_deref() == Some(node)
}

impl Cluster {
    fn breaking(mut self, kind: ErrorKind, which: impl Fn(&Observation) -> bool) -> Self {
        for seen in self.findings.iter_mut().flat_map(|finding| &mut finding.observations).filter(|seen| which(seen)) {
            (seen.answer, seen.error) = (None, Some(kind.error("broken")));
        }
        self
    }

    /// Everything that crosses from or to `node` is dropped, DNS included.
    fn isolating(self, node: &str) -> Self {
        self.breaking(ErrorKind::ConnectTimeout, |seen| {
            let target = seen.target_node.as_deref().unwrap_or("cp");
            !matches!(seen.path, Path::ApiByIp | Path::ApiByName) && from(seen, node) != (target == node)
        })
    }

    fn blocking_api(mut self, node: &str, node_reaches_it: Option<bool>) -> Self {
        let end =
            |reaches| if reaches { Ok("connected".to_owned()) } else { Err(ErrorKind::ConnectTimeout.error("no")) };
        for facts in self.nodes.iter_mut().filter(|facts| facts.name == node) {
            facts
                .observations
                .extend(node_reaches_it.map(|reaches| Observation::new(Path::NodeToApiService, "api", end(reaches))));
        }
        self.breaking(ErrorKind::ConnectTimeout, |seen| {
            matches!(seen.path, Path::ApiByIp | Path::ApiByName) && from(seen, node)
        })
    }

    /// The run's verdict, each worker's, every status but pass, and the causes.
    fn judged(&self) -> String {
        let judgement = judge(Round {
            flags: " --cluster c",
            workers: &self.workers,
            peers: &self.peers,
            probes: &PROBES,
            nodes: &self.nodes,
            findings: &self.findings,
        });
        let workers = judgement.workers.iter().map(|worker| format!("{}={}", worker.name, worker.verdict));
        let rulings = judgement.rulings.iter().filter(|ruling| ruling.status != Status::Pass);
        let rulings = rulings.map(|ruling| format!("{}/{}={}", ruling.node, ruling.probe, ruling.status));
        let causes =
            judgement.causes.iter().map(|cause| format!("{}({})@{}", cause.code, cause.layer, cause.nodes.join("+")));
        [judgement.verdict.to_string()]
            .into_iter()
            .chain(workers)
            .chain(rulings)
            .chain(causes)
            .chain(judgement.elsewhere.iter().map(|cause| format!("[{}@{}]", cause.code, cause.nodes.join("+"))))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

#[test]
fn a_healthy_cluster_passes() {
    assert_eq!(healthy(&["a", "b"]).judged(), "pass a=pass b=pass");
}

#[test]
fn pods_that_miss_an_api_that_their_node_reaches() {
    let cluster = healthy(&["a", "b"]).blocking_api("a", Some(true));
    assert_eq!(cluster.judged(), "fail a=fail b=pass a/api=fail api-blocked-for-pods(api)@a");
    assert!(cluster.blocking_api("b", Some(true)).judged().ends_with("b/api=fail api-blocked-for-pods(api)@a+b"));
}

#[test]
fn that_cause_is_not_named_on_less_evidence() {
    for node_reaches_it in [None, Some(false)] {
        assert_eq!(
            healthy(&["a"]).blocking_api("a", node_reaches_it).judged(),
            "fail a=fail a/api=fail unknown(api)@a"
        );
    }
    let refused_token =
        healthy(&["a"]).blocking_api("a", Some(true)).breaking(ErrorKind::Http, |seen| seen.path == Path::ApiByIp);
    assert!(refused_token.judged().ends_with("unknown(api)@a"));
}

#[test]
fn an_isolated_worker_is_one_cause_and_its_neighbour_passes() {
    for (broken, wanted) in [
        (
            "a",
            "fail a=fail b=pass a/dns=blocked a/pod-network=fail a/service=blocked pod-network-blocked(pod-network)@a",
        ),
        (
            "b",
            "fail a=pass b=fail b/dns=blocked b/pod-network=fail b/service=blocked pod-network-blocked(pod-network)@b",
        ),
    ] {
        assert_eq!(healthy(&["a", "b"]).isolating(broken).judged(), wanted);
    }
    assert!(healthy(&["a"]).isolating("a").judged().ends_with(" pod-network-blocked(pod-network)@a"));
}

#[test]
fn an_isolated_control_plane_leaves_workers_unproved_and_unblamed() {
    let judged = healthy(&["a", "b"]).isolating("cp").judged();
    assert_eq!(judged, "fail a=blocked b=blocked a/dns=blocked b/dns=blocked pod-network-blocked(pod-network)@cp");
}

#[test]
fn dns_that_fails_everywhere_blames_no_worker() {
    let cluster = healthy(&["a"])
        .breaking(ErrorKind::ReplyTimeout, |seen| matches!(seen.path, Path::DnsResolver | Path::DnsEndpoint))
        .breaking(ErrorKind::Resolve, |seen| seen.path == Path::ApiByName);
    assert_eq!(cluster.judged(), "fail a=blocked cp/dns=fail a/api=blocked a/dns=fail dns-down(dns)@");
}

#[test]
fn an_endpoint_that_only_one_worker_misses_is_that_worker_s_fault() {
    let mut cluster = healthy(&["a", "b"]).blocking_api("a", Some(false));
    for facts in &mut cluster.nodes {
        let endpoint =
            if facts.name == "a" { Err(ErrorKind::Unreachable.error("no route")) } else { Ok(String::new()) };
        facts.observations.push(Observation::new(Path::NodeToApiServer, "server", Ok(String::new())));
        facts.observations.push(Observation::new(Path::NodeToApiEndpoint, "endpoint", endpoint));
    }
    assert_eq!(cluster.judged(), "fail a=fail b=pass a/api=fail api-endpoint-unroutable(api)@a");
}

#[test]
fn a_connection_that_never_opens_is_no_matter_of_size() {
    for (kind, code) in [(ErrorKind::ReplyTimeout, "mtu-black-hole"), (ErrorKind::ConnectTimeout, "unknown")] {
        let mut cluster = healthy(&["a"]);
        let mut large = seen(Path::CrossNode, "a", Some("cp"));
        large.size = Some(5800);
        cluster.findings[3].observations.push(large);
        let judged = cluster.breaking(kind, |seen| seen.size.is_some()).judged();
        assert_eq!(judged, format!("fail a=fail a/pod-network=fail {code}(pod-network)@a"));
    }
}

fn between(seen: &Observation, one: &str, other: &str) -> bool {
    seen.path == Path::CrossNode && seen.ends().any(|end| end == one) && seen.ends().any(|end| end == other)
}

#[test]
fn a_fault_between_two_nodes_lies_on_both_unless_something_tells_them_apart() {
    let cut = || healthy(&["a", "b", "c"]).breaking(ErrorKind::ConnectTimeout, |seen| between(seen, "a", "b"));
    let both = "fail a=fail b=fail c=pass a/pod-network=fail b/pod-network=fail node-pair-blocked(pod-network)@a+b";
    assert_eq!(cut().judged(), both);

    for culprit in ["a", "b"] {
        let mut cluster = healthy(&["a", "b", "c"]).breaking(ErrorKind::PacketLoss, |seen| between(seen, "a", "b"));
        let all = cluster.findings.iter_mut().flat_map(|finding| &mut finding.observations);
        all.filter(|seen| between(seen, culprit, "cp")).for_each(|seen| seen.lost = Some(2));
        assert!(cluster.judged().ends_with(&format!(" packets-lost(pod-network)@{culprit}")), "{}", cluster.judged());
    }
}

#[test]
fn what_a_lossy_node_costs_others_is_laid_on_it_alone() {
    let touches_a = |seen: &Observation| seen.ends().any(|end| end == "a");
    let judged = healthy(&["a", "b", "c"]).breaking(ErrorKind::PacketLoss, touches_a).judged();
    assert!(
        judged.starts_with("fail a=fail b=pass c=pass ") && judged.ends_with("blocked packets-lost(pod-network)@a"),
        "{judged}"
    );

    let by_service = |seen: &Observation| touches_a(seen) && seen.path == Path::ClusterIp;
    let judged = healthy(&["a", "b", "c"]).breaking(ErrorKind::PacketLoss, by_service).judged();
    assert_eq!(judged, "fail a=fail b=pass c=pass a/service=fail packets-lost(service)@a");
}

#[test]
fn a_small_packet_to_one_peer_does_not_excuse_a_full_one_to_another() {
    let mut cluster = healthy(&["a", "b", "c"]);
    for finding in cluster.findings.iter_mut().filter(|finding| finding.probe == Probe::PodNetwork) {
        let to_b = finding.observations.iter().filter(|seen| seen.ends().any(|end| end == "b"));
        let mut full: Vec<Observation> = to_b.cloned().collect();
        full.iter_mut().for_each(|seen| seen.size = Some(1400));
        finding.observations.extend(full);
    }
    let judged = cluster.breaking(ErrorKind::ReplyTimeout, |seen| seen.size.is_some()).judged();
    assert!(judged.starts_with("fail a=blocked b=fail c=blocked "), "{judged}");
}

#[test]
fn a_waived_failure_blames_no_one_and_proves_nothing() {
    let mut cluster = healthy(&["a"]).blocking_api("a", Some(true));
    cluster.findings[1].observations.iter_mut().for_each(|seen| seen.waived = Some("by design".to_owned()));
    assert_eq!(cluster.judged(), "pass a=pass a/api=skipped");
}

#[test]
fn a_user_s_target_that_fails_from_everywhere_blames_no_worker() {
    let with_check = |failing: &[&str]| {
        let mut cluster = healthy(&["a", "b"]);
        for node in ["a", "b"] {
            let mut dialled = seen(Path::Check, node, None);
            dialled.protocol = Some(nodeproof_model::Protocol::Tcp);
            cluster.findings.push(Finding::observed(Probe::Named(nodeproof_model::Name("db")), node, vec![dialled]));
        }
        let fails = |seen: &Observation| seen.path == Path::Check && failing.iter().any(|node| from(seen, node));
        cluster.breaking(ErrorKind::Refused, fails).judged()
    };
    assert_eq!(with_check(&["b"]), "fail a=pass b=fail b/db=fail check-failed(db)@b");
    assert_eq!(with_check(&["a", "b"]), "fail a=blocked b=blocked a/db=fail b/db=fail check-failed(db)@");
}

#[test]
fn two_faults_give_two_causes() {
    let judged = healthy(&["a", "b", "c"]).isolating("a").blocking_api("b", Some(true)).judged();
    assert!(judged.starts_with("fail a=fail b=fail c=pass "), "{judged}");
    assert!(judged.ends_with(" pod-network-blocked(pod-network)@a api-blocked-for-pods(api)@b"), "{judged}");
}

#[test]
fn what_was_not_seen_is_never_a_pass() {
    let with_api = |outcome| {
        let mut cluster = healthy(&["a"]);
        cluster.findings[1] = Finding::new(Probe::Api, "a", outcome);
        cluster.judged()
    };
    assert_eq!(with_api(Outcome::Observed), "error a=error a/api=error");
    assert_eq!(with_api(Outcome::Error { message: "no exec".into() }), "error a=error a/api=error");
    assert_eq!(with_api(Outcome::Blocked { by: Probe::Scheduler }), "blocked a=blocked a/api=blocked");
    assert_eq!(with_api(Outcome::Skipped { reason: "none".into() }), "pass a=pass a/api=skipped");

    let mut missing = healthy(&["a"]);
    missing.findings.pop();
    assert_eq!(missing.judged(), "error a=error");
    assert_eq!(healthy(&[]).judged(), "error");
}

#[test]
fn a_fault_is_told_only_by_failures_that_no_error_bears_on() {
    let with_errors = |mut cluster: Cluster, nodes: &[&str]| {
        let is_lost = |it: &&mut Finding| it.probe == Probe::PodNetwork && nodes.contains(&it.node.as_str());
        for finding in cluster.findings.iter_mut().filter(is_lost) {
            *finding = Finding::new(finding.probe, &finding.node, Outcome::Error { message: "no CPU".into() });
        }
        cluster.judged()
    };
    let three = || healthy(&["a", "b", "c"]);
    let judged = with_errors(three().isolating("a").isolating("b"), &["a", "b"]);
    assert!(judged.starts_with("error a=error b=error c=error ") && !judged.contains('@'), "{judged}");
    let judged = with_errors(three().isolating("a"), &["b"]);
    assert!(judged.starts_with("fail a=fail b=error ") && judged.ends_with("(pod-network)@a"), "{judged}");
    let judged = with_errors(three().blocking_api("a", Some(true)), &["b"]);
    assert_eq!(judged, "fail a=fail b=error c=pass a/api=fail b/pod-network=error api-blocked-for-pods(api)@a");
}

#[test]
fn among_a_thousand_nodes_in_a_ring_only_the_broken_ones_are_blamed() {
    let workers: Vec<String> = (0..1000).map(|number| format!("w{number}")).collect();
    let finding = |place: usize| {
        let worker = workers[place].as_str();
        let partners = [1, 2, 998, 999].map(|step| workers[(place + step) % 1000].as_str()).into_iter().chain(["cp"]);
        let both_ways =
            |other| [seen(Path::CrossNode, worker, Some(other)), seen(Path::CrossNode, other, Some(worker))];
        Finding::observed(Probe::PodNetwork, worker, partners.flat_map(both_ways).collect())
    };
    let ring = Cluster {
        workers: workers.clone(),
        peers: Vec::new(),
        nodes: Vec::new(),
        findings: (0..1000).map(finding).collect(),
    };
    let broken = |end: &str| end.ends_with("17") || end.ends_with("18");
    let Cluster { findings, .. } = ring.breaking(ErrorKind::ConnectTimeout, |seen| seen.ends().any(broken));
    let round = Round {
        flags: " --cluster c",
        workers: &workers,
        peers: &[],
        probes: &[Probe::PodNetwork],
        nodes: &[],
        findings: &findings,
    };
    for worker in judge(round).workers {
        assert_eq!(worker.verdict, if broken(&worker.name) { Verdict::Fail } else { Verdict::Pass }, "{}", worker.name);
    }
}
