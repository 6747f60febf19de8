//! A passing run of two workers, and the commands for a kept cluster.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use nodeproof_e2e::finish;
use nodeproof_model::{CONTROL_PLANE_ROLE, Path, Probe, Protocol, QUARANTINE_TAINT, Run, Status, Verdict};
use serde_json::Value;

use crate::shared::{Healthy, causes, cells, healthy, kubectl, taints};

/// As `cross-node worker>worker2`, for every observation of one result.
pub fn routes(run: &Run, node: &str, probe: Probe) -> Result<BTreeSet<String>> {
    let seen = &run.result(&format!("{}-{node}", run.cluster), probe).context("no such result")?.observations;
    let ends =
        |seen: &nodeproof_model::Observation| seen.ends().map(|end| run.short_name(end)).collect::<Vec<_>>().join(">");
    Ok(seen.iter().map(|seen| format!("{} {}", seen.path, ends(seen)).trim().to_owned()).collect())
}

pub fn set(items: &[&str]) -> BTreeSet<String> {
    items.iter().map(|item| item.to_string()).collect()
}

pub async fn two_workers_pass_every_probe() -> Result<()> {
    let run = &healthy().await?.run;
    assert_eq!((run.verdict, run.scenario.as_str(), run.deliberate), (Verdict::Pass, "two-pools", false));
    for (worker, pool) in run.workers.iter().zip(["general", "batch"]) {
        assert_eq!((worker.pool.as_str(), worker.position, worker.released), (pool, 0, true));
        assert!(worker.ready_to_proved_ms.is_some_and(|millis| millis > 0));
        for &probe in Probe::ALL {
            let wanted = if matches!(probe, Probe::CniReady | Probe::Policy) { Status::Skipped } else { Status::Pass };
            assert_eq!(run.result(&worker.name, probe).map(|result| result.status), Some(wanted), "{probe}");
        }
    }
    let mesh = ["worker>worker2", "worker2>worker", "worker>control-plane", "control-plane>worker"];
    let mesh = mesh.iter().map(|ends| format!("cross-node {ends}")).chain(["same-node worker>worker".to_owned()]);
    assert_eq!(routes(run, "worker", Probe::PodNetwork)?, mesh.collect());
    assert_eq!(routes(run, "worker", Probe::Api)?, set(&["api-by-ip worker", "api-by-name worker"]));
    assert!(
        routes(run, "worker", Probe::Service)?
            .is_superset(&set(&["cluster-ip worker>worker2", "node-port control-plane>worker"]))
    );
    assert!(routes(run, "worker", Probe::Storage)?.contains("read-back worker"));
    assert!(routes(run, "control-plane", Probe::Dns)?.contains("dns-resolver control-plane"));

    let lookups = &run.result(&run.workers[0].name, Probe::Dns).context("no dns")?.observations;
    let kinds: BTreeSet<_> = lookups.iter().map(|seen| (seen.path, seen.protocol)).collect();
    let direct = [Path::DnsResolver, Path::DnsService, Path::DnsEndpoint]
        .map(|path| Protocol::BOTH.map(|over| (path, Some(over))));
    let new_names = [Path::DnsSearchPath, Path::DnsHeadless].map(|path| (path, Some(Protocol::Udp)));
    assert_eq!(kinds, direct.into_iter().flatten().chain(new_names).chain([(Path::EndpointSlice, None)]).collect());
    Ok(())
}

pub async fn workers_register_quarantined_and_no_token_outlives_the_join() -> Result<()> {
    let Healthy { sandbox, run, cluster, .. } = healthy().await?;
    assert_eq!(taints(sandbox, &run.cluster, "control-plane").await?, CONTROL_PLANE_ROLE);
    assert_eq!(taints(sandbox, &run.cluster, "worker").await?, "");

    let mut tokens = BTreeSet::new();
    for worker in &run.workers {
        let node = cluster.engine.node(&worker.name);
        let flags = node.run(&["cat", "/var/lib/kubelet/kubeadm-flags.env"]).await?;
        assert!(flags.contains("--register-with-taints=nodeproof/unproved:NoSchedule"), "{flags}");
        let join: Value = serde_json::from_str(&node.run(&["cat", "/kind/kubeadm.conf"]).await?)?;
        let discovery = &join["discovery"]["bootstrapToken"];
        assert!(discovery["caCertHashes"][0].is_string() && discovery["unsafeSkipCAVerification"].is_null());
        tokens.insert(discovery["token"].to_string());
    }
    assert_eq!(tokens.len(), 2, "each worker has a token of its own");
    assert!(!kubectl(sandbox, &run.cluster, "get secrets -n kube-system -o name").await?.contains("bootstrap-token"));
    Ok(())
}

pub async fn the_run_directory_is_whole_and_holds_no_secret() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let directory = sandbox.store().join(&run.id);
    let names = fs::read_dir(&directory)?.map(|entry| Ok(entry?.file_name().display().to_string()));
    assert_eq!(
        names.collect::<Result<BTreeSet<_>>>()?,
        set(&["events.jsonl", "evidence", "junit.xml", "run.json", "summary.md"])
    );
    assert_eq!(&serde_json::from_slice::<Run>(&fs::read(directory.join("run.json"))?)?, run);
    let junit = fs::read_to_string(directory.join("junit.xml"))?;
    assert!(junit.contains(r#"<testcase name="dns" classname="batch-0""#) && !junit.contains("<failure"), "{junit}");
    let events = fs::read_to_string(directory.join("events.jsonl"))?;
    assert!(["client-key", "PRIVATE KEY", "eyJ", "token-secret"].iter().all(|secret| !events.contains(secret)));
    assert!(!sandbox.path("kubeconfig").exists(), "the user's kubeconfig is not written");
    Ok(())
}

pub async fn exec_and_kubectl_pass_input_and_status_through() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let mut exec = sandbox.command(&format!("exec --cluster {} worker2 -- sh -c", run.cluster))?;
    let finished = finish(exec.arg("cat - /etc/hostname; exit 7").spawn()?, "a $b\n").await?;
    assert_eq!(finished.expect(7)?, format!("a $b\n{}-worker2\n", run.cluster));
    sandbox.run(&format!("exec --cluster {} worker3 -- true", run.cluster)).await?.expect(2)?;

    fs::write(sandbox.path("local.yaml"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: local}}")?;
    assert_eq!(kubectl(sandbox, &run.cluster, "apply -f local.yaml -o name").await?, "configmap/local\n");
    sandbox.run(&format!("kubectl --cluster {} -- get pod nothing", run.cluster)).await?.expect(1).map(drop)
}

pub async fn its_name_is_taken_and_it_is_listed() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let refused = sandbox.run(&format!("e2e --name {}", run.cluster)).await?;
    assert!(refused.code == Some(2) && refused.stderr.contains("already exists"), "{refused:?}");
    let listed: Value = serde_json::from_str(&sandbox.run("clusters --output json").await?.expect(0)?)?;
    let ours = listed["clusters"].as_array().into_iter().flatten().find(|cluster| cluster["name"] == run.cluster);
    assert_eq!(ours.context("it is not listed")?["status"], "running");
    Ok(())
}

pub async fn one_worker_can_be_checked_with_its_neighbour_as_peer() -> Result<()> {
    let run = healthy().await?.check("--node worker2", 0).await?;
    assert_eq!(run.rows().iter().map(|node| run.short_name(node)).collect::<Vec<_>>(), ["worker2", "control-plane"]);
    assert!(routes(&run, "worker2", Probe::PodNetwork)?.contains("cross-node worker>worker2"));
    assert_eq!((run.workers[0].released, run.workers[0].ready_to_proved_ms), (true, None));
    Ok(())
}

pub async fn an_outside_name_is_looked_up_only_when_asked() -> Result<()> {
    let healthy = healthy().await?;
    // Docker's resolver knows the containers' names, so this leaves the cluster but not the engine.
    let run = healthy.check(&format!("--only dns --resolve {}-control-plane.", healthy.run.cluster), 0).await?;
    assert!(routes(&run, "worker", Probe::Dns)?.contains("dns-outside worker"));
    assert!(!run.probes().contains(&Probe::Storage));

    let run = healthy.check("--only dns --resolve nothing.default.svc.cluster.local.", 1).await?;
    assert_eq!(cells(&run, Status::Fail), ["control-plane/dns", "worker/dns", "worker2/dns"]);
    assert_eq!(causes(&run), ["unknown@"]);
    Ok(())
}

pub async fn only_a_whole_pass_ends_a_quarantine() -> Result<()> {
    let healthy @ Healthy { sandbox, run, .. } = healthy().await?;
    kubectl(sandbox, &run.cluster, &format!("taint node {} {QUARANTINE_TAINT}:NoSchedule", run.workers[0].name))
        .await?;
    for (flags, code, left) in
        [("--fault storage-broken", 1, QUARANTINE_TAINT), ("--only api", 0, QUARANTINE_TAINT), ("", 0, "")]
    {
        let released: Vec<bool> = healthy.check(flags, code).await?.workers.iter().map(|it| it.released).collect();
        assert_eq!(released, [left.is_empty(), true], "{flags}");
        assert_eq!(taints(sandbox, &run.cluster, "worker").await?, left, "{flags}");
    }
    Ok(())
}
