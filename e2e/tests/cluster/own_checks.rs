//! A user's own checks and waivers, on a real cluster.

use std::fs;

use anyhow::{Context, Result};
use nodeproof_model::{Probe, Run, Status};
use serde_json::{Value, json};

use crate::{
    library::options,
    shared::{Healthy, causes, cells, healthy},
};

/// The agent's image has no shell, so the node lends its own.
async fn script(healthy: &Healthy, text: &str) -> Result<Value> {
    let (image, places) = (options(healthy, Probe::Api).await?.agent_image, ["usr", "lib", "lib64"]);
    let volumes = places.map(|name| json!({ "name": name, "hostPath": { "path": format!("/{name}") } }));
    let mounts = places.map(|name| json!({ "name": name, "mountPath": format!("/{name}"), "readOnly": true }));
    let container =
        json!({ "name": "c", "image": image, "command": ["/usr/bin/sh", "-c", text], "volumeMounts": mounts });
    Ok(json!({ "containers": [container], "volumes": volumes }))
}

fn said(run: &Run, node: &str, check: &str) -> String {
    let result = run.results.iter().find(|it| run.short_name(&it.node) == node && it.probe.to_string() == check);
    result.map(|it| format!("{}: {}", it.status, it.reason.as_deref().unwrap_or_default())).unwrap_or_default()
}

pub async fn each_kind_passes_and_fails_within_bounds() -> Result<()> {
    let (healthy, general) = (healthy().await?, "nodeproof/pool=general");
    let flood = "head -c 5000000 /dev/urandom; echo; echo the last line; exit 3";
    let absent = json!({ "containers": [{ "name": "c", "image": "localhost:1/absent:1" }] });
    let checks = json!([
        { "name": "api-port", "tcp": "kubernetes.default.svc:443" },
        { "name": "api-page", "http": "https://kubernetes.default/readyz?secret=made-up" },
        { "name": "api-name", "dns": "kubernetes.default" },
        { "name": "no-telnet", "tcp": "kubernetes.default.svc:23", "expect": "denied" },
        { "name": "no-such-name", "dns": "absent.default.svc.cluster.local.", "expect": "denied" },
        { "name": "succeeds", "selector": general, "pod": script(healthy, ": made-up").await? },
        { "name": "open", "selector": general, "tcp": "kubernetes.default.svc:443", "expect": "denied", "timeout": "1s" },
        { "name": "typo", "selector": general, "tcp": "absent.cluster.local.:23", "expect": "denied", "timeout": "1s" },
        { "name": "forbidden", "selector": general, "http": "https://kubernetes.default/api", "timeout": "2s" },
        { "name": "hangs", "selector": general, "pod": script(healthy, "sleep 999").await?, "timeout": "2s" },
        { "name": "floods", "selector": general, "pod": script(healthy, flood).await? },
        { "name": "no-image", "selector": general, "pod": absent },
    ]);
    let names: Vec<&str> = checks.as_array().into_iter().flatten().filter_map(|check| check["name"].as_str()).collect();
    let file = json!({ "checks": checks, "probes": names, "deadlines": { "podRefused": "1s" } });
    fs::write(healthy.sandbox.path("checks.json"), file.to_string())?;
    let run = healthy.check("checks.json", 1).await?;

    for name in &names[..6] {
        assert_eq!(said(&run, "worker", name), "pass: ", "{name}");
    }
    let failures =
        ["still works", "no address", "HTTP 403", "still running after 2.0 s", "c exited 3: the last line", "Image"];
    for (name, wanted) in names[6..].iter().zip(failures) {
        let said = said(&run, "worker", name);
        assert!(said.starts_with("fail: ") && said.contains(wanted) && said.len() < 1500, "{name}: {said}");
    }
    assert_eq!(said(&run, "worker2", "floods"), format!("skipped: the node does not match {general}"));
    assert_eq!(causes(&run), ["check-failed@worker"; 6]);

    let directory = healthy.sandbox.store().join(&run.id);
    let floods =
        run.results.iter().find(|result| result.probe.to_string() == "floods" && result.status == Status::Fail);
    let log = floods.and_then(|result| result.evidence.first()).context("no evidence")?;
    let log = fs::read_to_string(directory.join("evidence").join(&log.file))?;
    assert!(log.ends_with("the last line\n") && log.len() < 64 << 10, "{log}");
    assert!(fs::read_to_string(directory.join("junit.xml"))?.contains(r#"<testcase name="floods""#));
    assert!(!fs::read_to_string(directory.join("events.jsonl"))?.contains("made-up"), "a spec may hold secrets");
    assert!(run.causes.iter().all(|cause| cause.rerun.contains(" checks.json ")));
    Ok(())
}

pub async fn a_waived_failure_is_shown_and_does_not_count() -> Result<()> {
    let healthy = healthy().await?;
    let waive =
        ["pod-network", "service"].map(|it| json!({ "probe": it, "protocol": "udp", "reason": "only TCP here" }));
    fs::write(healthy.sandbox.path("waive.json"), json!({ "waive": waive }).to_string())?;
    let node = healthy.cluster.engine.node(&healthy.run.workers[0].name);
    node.run(&["nft", "table ip test { chain c { type filter hook forward priority -10; udp dport 8080 drop; }; }"])
        .await?;
    let run = healthy.check("waive.json --deadline network=6s", 0).await;
    node.run(&["nft", "delete table ip test"]).await?;

    let run = run?;
    assert_eq!(said(&run, "worker", "pod-network"), "pass: waived: only TCP here");
    assert!(cells(&run, Status::Pass).contains(&"worker/throughput".to_owned()));
    let shown = healthy.sandbox.run(&format!("show {}", run.id)).await?.expect(0)?;
    assert!(shown.contains("proved, with waivers") && shown.contains("(waived: only TCP here)"), "{shown}");
    Ok(())
}
