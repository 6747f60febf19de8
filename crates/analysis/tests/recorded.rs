//! Diagnoses what the probes observed on real clusters with Calico v3.32.1.
//!
//! A fixture's first line is the facts about the nodes, and each further line a finding. The cluster
//! tests write them when `NODEPROOF_RECORD` is set.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use nodeproof_analysis::{Round, judge, listed_codes};
use nodeproof_model::{ErrorKind, Finding, Name, NodeFacts, Outcome, Path, Probe, Verdict};

#[derive(Clone)]
struct Recorded {
    nodes: Vec<NodeFacts>,
    findings: Vec<Finding>,
}

impl Recorded {
    fn read(name: &str) -> Result<Recorded> {
        let path = format!("{}/fixtures/{name}.jsonl", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(&path).context(path)?;
        let mut lines = text.lines();
        let nodes = serde_json::from_str(lines.next().context("it is empty")?)?;
        Ok(Recorded { nodes, findings: lines.map(serde_json::from_str).collect::<Result<_, _>>()? })
    }

    /// Each cause as `code@nodes`, and the workers that passed.
    fn judged(&self) -> (Vec<String>, Vec<String>) {
        let workers: Vec<String> =
            self.nodes.iter().filter(|node| !node.control_plane).map(|node| node.name.clone()).collect();
        // Those of its day, so that a new probe outdates no recording.
        let mut probes: Vec<Probe> = self.findings.iter().map(|finding| finding.probe).collect();
        probes.retain(|probe| Probe::ALL.contains(probe) || Probe::SOAKING.contains(probe));
        let round = Round {
            flags: " --cluster c",
            workers: &workers,
            peers: &[],
            probes: &probes,
            nodes: &self.nodes,
            findings: &self.findings,
        };
        let judgement = judge(round);
        let mut causes: Vec<_> =
            judgement.causes.iter().map(|cause| format!("{}@{}", cause.code, cause.nodes.join("+"))).collect();
        causes.sort();
        (
            causes,
            judgement
                .workers
                .into_iter()
                .filter(|worker| worker.verdict == Verdict::Pass)
                .map(|worker| worker.name)
                .collect(),
        )
    }
}

/// Every cause needs a recording under its code, but for those that another test has.
fn worker_faults() -> Vec<Name> {
    let others = ["dns-down", "api-endpoint-unroutable", "kubeadm-conf-missing", "endpoint-pinned-to-ip"];
    let of_joins = ["api-unreachable", "join-token-invalid", "proxy-intercepts"];
    let of_no_node = ["dns-replica-down", "protocol-blocked", "provisioner-down"];
    let others = [&others[..], &of_joins, &of_no_node, &["node-pair-blocked", "check-failed", "setup-failed"]].concat();
    listed_codes().into_iter().filter(|code| !others.contains(&code.0)).collect()
}

#[test]
fn a_worker_s_fault_is_named_whatever_the_order_of_the_findings() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(4);
    for code in worker_faults() {
        let mut recorded = Recorded::read(&code.to_string())?;
        for _ in 0..10 {
            assert_eq!(recorded.judged(), (vec![format!("{code}@c-worker")], vec!["c-worker2".to_owned()]));
            random.shuffle(&mut recorded.findings);
            random.shuffle(&mut recorded.nodes);
        }
    }
    Ok(())
}

#[test]
fn with_nothing_known_from_inside_the_nodes_the_right_node_is_still_blamed() -> Result<()> {
    for code in worker_faults() {
        let mut recorded = Recorded::read(&code.to_string())?;
        recorded.nodes.iter_mut().for_each(|node| node.observations.clear());
        let (causes, _) = recorded.judged();
        assert!(causes == [format!("{code}@c-worker")] || causes == ["unknown@c-worker"], "{code}: {causes:?}");
    }
    Ok(())
}

#[test]
fn faults_of_the_cluster_and_several_at_once() -> Result<()> {
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("dns-down", &["dns-down@"], &[]),
        ("api-endpoint-unroutable", &["api-endpoint-unroutable@c-control-plane"], &[]),
        ("split-join-only", &["api-endpoint-unroutable@c-control-plane"], &[]),
        ("split", &[], &["c-worker", "c-worker2"]),
        ("two-faults", &["mtu-black-hole@c-worker", "pod-network-blocked@c-worker2"], &["c-worker3"]),
        (
            "joins",
            &["api-unreachable@c-worker", "join-token-invalid@c-worker2", "proxy-intercepts@c-worker3"],
            &["c-worker4"],
        ),
    ];
    for (name, causes, passed) in cases {
        let judged = Recorded::read(name)?.judged();
        assert!(judged.0 == causes && judged.1 == passed, "{name}: {judged:?}");
    }
    Ok(())
}

#[test]
fn a_control_plane_that_does_not_come_back_is_blamed_and_no_worker_is() -> Result<()> {
    for code in ["kubeadm-conf-missing", "endpoint-pinned-to-ip"] {
        assert_eq!(Recorded::read(code)?.judged(), (vec![format!("{code}@c-control-plane")], vec![]));
    }
    Ok(())
}

/// Lays the failures of one recording over another's, where the two faults are in unrelated layers.
#[test]
fn two_faults_on_one_worker_give_two_causes() -> Result<()> {
    for (base, other, layer) in [
        ("mtu-black-hole", "api-blocked-for-pods", Probe::Api),
        ("pod-network-blocked", "policy-not-enforced", Probe::Policy),
        ("service-proxy-stale", "api-blocked-for-pods", Probe::Api),
        ("kubelet-dns-wrong", "storage-broken", Probe::Storage),
    ] {
        let mut recorded = Recorded::read(base)?;
        recorded.findings.retain(|finding| finding.probe != layer);
        recorded.findings.extend(Recorded::read(other)?.findings.into_iter().filter(|finding| finding.probe == layer));
        let mut wanted = [base, other].map(|code| format!("{code}@c-worker"));
        wanted.sort();
        assert_eq!(recorded.judged().0, wanted);
    }
    Ok(())
}

#[test]
fn a_kubelet_that_gives_logs_is_unreachable_only_if_the_api_server_says_so() -> Result<()> {
    for (error, code) in [
        (ErrorKind::ReplyTimeout.error("exec did not answer in 32s"), "unknown"),
        (ErrorKind::WrongAnswer.error("error dialing backend: i/o timeout"), "kubelet-unreachable"),
    ] {
        let mut recorded = Recorded::read("kubelet-unreachable")?;
        let all = recorded.findings.iter_mut().flat_map(|finding| &mut finding.observations);
        for seen in all.filter(|seen| !seen.worked()) {
            (seen.answer, seen.error) =
                if seen.path == Path::Logs { (Some("a line".to_owned()), None) } else { (None, Some(error.clone())) };
        }
        assert_eq!(recorded.judged().0, [format!("{code}@c-worker")]);
    }
    Ok(())
}

/// A stalled agent, a lost exec or a starved host leaves an error in place of what a probe would have seen.
#[test]
fn findings_that_are_errors_never_move_a_fault() -> Result<()> {
    let (mut random, mut moved) = (fastrand::Rng::with_seed(20), BTreeSet::new());
    let of_cluster = ["two-faults", "dns-down", "api-endpoint-unroutable"].map(Name);
    for name in worker_faults().into_iter().chain(of_cluster) {
        let whole = Recorded::read(name.0)?;
        let (causes, passed) = whole.judged();
        for _ in 0..40 {
            let mut part = whole.clone();
            for finding in part.findings.iter_mut().filter(|it| it.went_wrong() && random.bool()) {
                (finding.outcome, finding.observations) = (Outcome::Error { message: "no CPU".into() }, Vec::new());
            }
            let judged = part.judged();
            assert!(judged.1.iter().all(|worker| passed.contains(worker)), "{name}: {judged:?}");
            // With less to go by, a vaguer name for the same node's fault is right too.
            let vaguer = |cause: &String| {
                let nodes = cause.split_once('@').unwrap_or_default().1;
                [cause.clone(), format!("unknown@{nodes}")].into_iter().chain(
                    ["cni-agent-stalled", "forwarding-blocked"]
                        .contains(&name.0)
                        .then(|| format!("pod-network-blocked@{nodes}")),
                )
            };
            let right = Vec::from_iter(causes.iter().flat_map(vaguer));
            moved.extend(judged.0.into_iter().filter(|it| !right.contains(it)).map(|it| format!("{name} as {it}")));
        }
    }
    assert_eq!(moved, BTreeSet::new());
    Ok(())
}
