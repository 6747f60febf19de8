//! Every fault, caused on a real cluster: its cause is named on its node, and nothing else is blamed.

use std::fs;

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, finish, in_package, plain::docker};
use nodeproof_model::{Cni, Event, EventKind, FaultKind, Moment, Network, Probe, Run, Status, Verdict};
use serde_json::json;

use crate::{
    culprits::{listed, subject::Subject},
    shared::{Healthy, causes, cells, kubectl, name, on},
};

const RESTARTS_API_SERVER: &str = "api-endpoint-unroutable";

/// The faults that can be caused on a running cluster with this network, in the order to test them.
pub fn of(cni: Cni) -> Vec<FaultKind> {
    let mut kinds = nodeproof_provision::faults::kinds();
    kinds.retain(|kind| kind.moment == Moment::Running && (cni == Cni::Calico || kind.network != Network::Calico));
    // The cluster is slow for a while after this one.
    kinds.sort_by_key(|kind| kind.code.0 == RESTARTS_API_SERVER);
    kinds
}

pub async fn is_named(cni: Cni, kind: FaultKind) -> Result<()> {
    let (healthy, code) = (on(cni).await?, kind.code.0);
    let run = healthy.check(&format!("--fault {code} {}", listed::flags_to_show(code)), 1).await?;
    record_as(&healthy.sandbox, &run, code)?;
    let (node, verdicts) = match code {
        RESTARTS_API_SERVER => ("control-plane", [Verdict::Blocked; 2]),
        _ if kind.is_cluster_wide => ("", [Verdict::Blocked; 2]),
        _ => ("worker", [Verdict::Fail, Verdict::Pass]),
    };
    assert_eq!(causes(&run), [format!("{code}@{node}")], "{:#?}", run.causes);
    assert_eq!(run.workers.iter().map(|worker| worker.verdict).collect::<Vec<_>>(), verdicts);
    assert!(run.deliberate && cells(&run, Status::Error).is_empty());
    if code == "kubelet-unreachable" {
        // A transfer would take a pod of its own, which is not worth it on a node that has failed already.
        let may_be =
            |it: &Probe| it.needs().contains(&Probe::Kubelet) || [Probe::HostNetwork, Probe::Throughput].contains(it);
        let blocked = run.results.iter().filter(|result| result.status == Status::Blocked).map(|result| result.probe);
        assert_eq!(Vec::from_iter(blocked.filter(|it| !may_be(it))), [], "one-shot pods carry the other probes");
    }
    if code == RESTARTS_API_SERVER {
        no_watch_is_left_backing_off(healthy).await?;
    }
    if node == "worker" {
        Subject::on(cni).await?.culprit(&run, &listed::expected(code, cni))?;
        assert_eq!(cells(&run, Status::Fail), [format!("worker/{}", run.causes[0].layer)]);
    }
    Ok(())
}

/// A watch that is older than the API server only sometimes lags enough to fail a probe, so this asks for their age.
async fn no_watch_is_left_backing_off(healthy: &Healthy) -> Result<()> {
    let programs = healthy.cluster.control_plane().run(&["ps", "-eo", "args", "--sort=start_time"]).await?;
    let names = programs.lines().filter_map(|line| line.split(' ').next());
    let younger: Vec<&str> = names.skip_while(|name| *name != "kube-apiserver").collect();
    assert!(younger.contains(&"kube-controller-manager") && younger.contains(&"kube-scheduler"), "{programs}");
    let logs = "-n kube-system logs -l k8s-app=kube-dns --tail=-1";
    let logs = kubectl(&healthy.sandbox, &healthy.run.cluster, logs).await?;
    assert!(logs.contains("Reloading complete"), "{logs}");
    Ok(())
}

/// With `NODEPROOF_RECORD=1`, what the last round observed on Calico becomes a fixture of the diagnosis tests.
pub fn record_as(sandbox: &Sandbox, run: &Run, name: &str) -> Result<()> {
    if std::env::var_os("NODEPROOF_RECORD").is_none() || run.environment.cni != Some(Cni::Calico) {
        return Ok(());
    }
    let mut lines = vec![json!(run.nodes).to_string()];
    for line in fs::read_to_string(sandbox.store().join(&run.id).join("events.jsonl"))?.lines() {
        match serde_json::from_str::<Event>(line)?.kind {
            EventKind::Found { finding, .. } => lines.push(json!(finding).to_string()),
            EventKind::StageStarted { .. } => lines.truncate(1),
            _ => {}
        }
    }
    let path = in_package(&format!("../crates/analysis/fixtures/{name}.jsonl"));
    Ok(fs::write(path, lines.join("\n").replace(&run.cluster, "c") + "\n")?)
}

pub async fn all_are_undone(cni: Cni) -> Result<()> {
    let run = on(cni).await?.check("", 0).await?;
    assert!(!run.deliberate && run.evidence.is_empty());
    Ok(())
}

pub async fn unrelated_faults_are_each_named() -> Result<()> {
    let wanted = [
        "egress-blocked@worker2",
        "hairpin-broken@worker",
        "host-port-ignored@worker2",
        "host-to-service-dropped@worker",
        "kubelet-probes-blocked@worker2",
        "open-files-limit-low@worker",
        "pod-source-rewritten@worker2",
        "webhook-blocked@worker",
    ];
    let run = on(Cni::Routed).await?.check(&wanted.map(|fault| format!("--fault {fault} ")).concat(), 1).await?;
    let mut found = causes(&run);
    found.sort();
    assert_eq!(found, wanted, "{:#?}", run.causes);
    for cause in &run.causes {
        let said = cause.culprit.as_ref().map(ToString::to_string).unwrap_or_default();
        assert!(listed::expected(&cause.code, Cni::Routed).iter().all(|word| said.contains(word)), "{cause:#?}");
    }
    Ok(())
}

/// From outside, that looks just like a missing route on the other.
pub async fn a_missing_route_between_two_workers_blames_both_until_they_are_inspected() -> Result<()> {
    const FLAGS: &str = "--only pod-network --deadline network=3s";
    let subject = Subject::on(Cni::Routed).await?;
    let route = subject.script(r#"ip route show | grep -F " via $PEER_IP ""#).await?;
    subject.script(&format!("ip route delete {route}")).await?;
    let both = async {
        let from_outside = subject.healthy.sandbox.probe(&subject.line(FLAGS), 1).await?;
        subject.undo(&subject.culprit(&subject.check(FLAGS).await?, &["no route to the pods of"])?, FLAGS).await?;
        anyhow::Ok(from_outside)
    };
    let run = both.await;
    subject.script(&format!("ip route replace {route}")).await?;
    let run = run?;
    assert_eq!(causes(&run), ["node-pair-blocked@worker+worker2"], "{:#?}", run.causes);
    assert!(run.causes[0].rerun.contains(" --deadline network=3s --node "), "{}", run.causes[0].rerun);
    Ok(())
}

pub async fn harmless_changes_pass() -> Result<()> {
    let healthy = on(Cni::Routed).await?;
    let node = healthy.cluster.engine.node(&healthy.run.workers[0].name);
    let change = r#"nft 'table inet test { chain c { type filter hook forward priority -10; tcp dport 23 drop; }; }'
        echo 'podPidsLimit: 16384' >>/var/lib/kubelet/config.yaml; systemctl restart kubelet"#;
    node.run(&["sh", "-ec", change]).await?;
    let run = healthy.check("", 0).await;
    let undo =
        "nft delete table inet test; sed -i /^podPidsLimit/d /var/lib/kubelet/config.yaml; systemctl restart kubelet";
    node.run(&["sh", "-ec", undo]).await?;
    assert_eq!(run?.verdict, Verdict::Pass);
    Ok(())
}

pub async fn three_joins_fail_for_three_reasons() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let faults = "--fault api-unreachable --fault join-token-invalid@worker2 --fault proxy-intercepts@worker3";
    let run = sandbox.probe(&format!("e2e --workers 4 {faults} --name {}", name("joins")), 1).await?;
    record_as(&sandbox, &run, "joins")?;
    let mut found = causes(&run);
    found.sort();
    assert_eq!(
        found,
        ["api-unreachable@worker", "join-token-invalid@worker2", "proxy-intercepts@worker3"],
        "{:#?}",
        run.causes
    );
    assert_eq!(run.workers.iter().map(|worker| worker.released).collect::<Vec<_>>(), [false, false, false, true]);

    let settings = evidence(&sandbox, &run, &format!("Addresses, routes and sysctls on {}", run.workers[2].name))?;
    assert!(settings.contains("HTTPS_PROXY=http://[redacted]127.0.0.1:3128"), "{settings}");
    let directory = sandbox.store().join(&run.id);
    for entry in fs::read_dir(&directory)?.chain(fs::read_dir(directory.join("evidence"))?) {
        let path = entry?.path();
        assert!(path.is_dir() || !fs::read_to_string(&path)?.contains("made-up-password"), "{}", path.display());
    }
    Ok(())
}

pub async fn a_scenario_expects_two_causes_and_gets_their_evidence() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut e2e = sandbox.command(&format!("e2e --output json --name {}", name("two")))?;
    let finished = finish(e2e.arg(in_package("two-faults.yaml")).env("GITHUB_ACTIONS", "true").spawn()?, "").await?;
    assert_eq!(
        finished.stderr.lines().filter(|line| line.starts_with("::notice title=")).count(),
        2,
        "one for each cause"
    );
    let run = finished.run(0)?;
    record_as(&sandbox, &run, "two-faults")?;
    assert_eq!((run.verdict, run.deliberate), (Verdict::Fail, true));
    let mut found = causes(&run);
    found.sort();
    assert_eq!(found, ["mtu-black-hole@worker", "pod-network-blocked@worker2"]);
    assert_eq!(run.workers.iter().map(|worker| worker.released).collect::<Vec<_>>(), [false, false, true]);
    assert!(!fs::read_to_string(sandbox.store().join(&run.id).join("junit.xml"))?.contains("<failure"));

    let worker = &run.workers[0].name;
    for (title, wanted) in [
        (format!("Packet rules in other tables on {worker}"), "meta length > 1300 drop"),
        (format!("Packet rules in iptables on {worker}"), "KUBE-SERVICES"),
        (format!("Addresses, routes and sysctls on {worker}"), "net.ipv4.ip_forward = 1"),
        (format!("Kubelet journal on {worker}"), "kubelet["),
        ("EndpointSlices".to_owned(), "/server-0"),
        ("All pods".to_owned(), "kube-system/kube-proxy"),
    ] {
        let text = evidence(&sandbox, &run, &title)?;
        assert!(text.contains(wanted) && text.len() < 65 * 1024, "{title}: {text}");
    }
    if run.environment.cni == Some(Cni::Calico) {
        assert!(evidence(&sandbox, &run, &format!("Calico on {worker}"))?.contains("BlockAffinity"));
    }
    Ok(())
}

fn evidence(sandbox: &Sandbox, run: &Run, title: &str) -> Result<String> {
    let file = run
        .evidence
        .iter()
        .find(|file| file.title == title)
        .with_context(|| format!("no evidence is titled {title}"))?;
    Ok(fs::read_to_string(sandbox.store().join(&run.id).join("evidence").join(&file.file))?)
}

/// A fault that is in no list, and the command that the cause gives for trying again.
pub async fn an_unlisted_fault_is_described_and_can_be_rerun() -> Result<()> {
    let healthy = on(Cni::Routed).await?;
    let node = healthy.cluster.engine.node(&healthy.run.workers[1].name);
    node.run(&[
        "nft",
        "table ip test { chain c { type filter hook forward priority -10; iifname eth0 udp dport 8080 drop; }; }",
    ])
    .await?;
    let run = healthy.check("", 1).await;
    node.run(&["nft", "delete table ip test"]).await?;

    let run = run?;
    assert_eq!(causes(&run), ["packet-dropped@worker2"], "{:#?}", run.causes);
    let limits = "only on the cross-node path, over UDP, towards the node";
    assert_eq!(run.causes[0].summary, format!("The pod-network probe fails, but {limits}. A rule drops its packets."));
    assert_eq!(run.workers[0].verdict, Verdict::Pass);
    let again = healthy.sandbox.probe(run.causes[0].rerun.trim_start_matches("nodeproof"), 0).await?;
    assert_eq!((again.only, again.workers.len()), (vec![run.causes[0].layer], 1));
    Ok(())
}

pub async fn a_stopped_worker_is_not_ready() -> Result<()> {
    let healthy = on(Cni::Routed).await?;
    docker(&healthy.cluster.engine, &["kill", &healthy.run.workers[1].name]).await?;
    let run = healthy.check("", 1).await?;
    assert_eq!((cells(&run, Status::Fail), run.workers[0].verdict), (vec!["worker2/node-ready".into()], Verdict::Pass));
    Ok(())
}
