//! The commands that need no cluster, on runs that were recorded on real ones.

use std::{collections::BTreeSet, fs};

use anyhow::Result;
use nodeproof_e2e::{Finished, Sandbox, finish, fixture, in_package};
use nodeproof_model::{Listing, Verdict};
use serde_json::{Value, json};

/// Runs with no cache and no clusters, and with no engine to be found.
async fn isolated(sandbox: &Sandbox, line: &str) -> Result<Finished> {
    let mut command = sandbox.command(line)?;
    command
        .env("NODEPROOF_HOME", sandbox.path("home"))
        .env("DOCKER_HOST", format!("unix://{}", sandbox.path("none").display()));
    finish(command.env_remove("NODEPROOF_IMAGE_ARCHIVE").env_remove("NODEPROOF_CALICO_MANIFEST").spawn()?, "").await
}

#[tokio::test]
async fn bad_input_exits_2_with_its_cause_and_starts_no_run() -> Result<()> {
    let sandbox = Sandbox::new()?;
    fs::write(sandbox.path("typo.yaml"), "name: a\npols: []\n")?;
    fs::write(sandbox.path("dangling.yaml"), "name: a\nuse: [\"id:absent\"]\n")?;
    for (line, wanted) in [
        ("e2e typo.yaml", "line 2"),
        ("e2e missing.yaml", "missing.yaml: No such file"),
        ("e2e --workers 0", "at least one worker"),
        ("e2e --name Upper", "cannot name a cluster"),
        ("e2e --fault gremlins", "unknown fault"),
        ("e2e --cni flannel", "choose from auto, calico, routed"),
        ("e2e --resolve a..b", "host name"),
        ("e2e --image-archive typo.yaml", "not a whole tar file"),
        ("e2e --calico-manifest typo.yaml", "not a Kubernetes object"),
        ("check --cluster nothing", "there is no cluster nothing"),
        ("check --cluster nothing --only telepathy", "unknown probe"),
        ("plan typo.yaml", "`pools`"),
        ("e2e dangling.yaml", "dangling.yaml, line 2"),
        ("e2e --skip-preflight Skew", "KubeadmVersionSkew"),
        ("e2e --deadline network=soon", "soon"),
        ("join --cluster nothing", "there is no cluster nothing"),
        ("restart --cluster nothing --rotate-ip", "there is no cluster nothing"),
        ("upgrade --cluster nothing --kubernetes new", "new"),
        ("kubeconfig --cluster nothing", "there is no cluster nothing"),
        ("load --cluster nothing image", "there is no cluster nothing"),
        ("down --cluster ../..", "cannot name a cluster"),
        ("down", "--all"),
        ("show latest", "has no runs yet"),
        ("show ../home", "has no run"),
    ] {
        let finished = isolated(&sandbox, &format!("{line} --output json")).await?;
        assert!(finished.stderr.contains(wanted), "{line}: {finished:?}");
        let document: Value = serde_json::from_str(&finished.expect(2)?)?;
        assert!(document["error"].as_str().unwrap().contains(wanted), "{line}: {document}");
    }
    assert!(!sandbox.store().exists());
    Ok(())
}

#[tokio::test]
async fn plan_takes_every_example_and_reserves_nothing() -> Result<()> {
    let sandbox = Sandbox::new()?;
    fs::create_dir(sandbox.path("kind"))?;
    fs::copy(in_package("kind/base.yaml"), sandbox.path("kind/base.yaml"))?;
    let mut pod_ranges = Vec::new();
    for entry in fs::read_dir(in_package(""))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "yaml") {
            fs::copy(&path, sandbox.path("example.yaml"))?;
            let printed = isolated(&sandbox, "plan example.yaml --name c --output json").await?.expect(0)?;
            let plan = &serde_json::from_str::<Value>(&printed)?["plan"];
            assert_eq!(plan["scenario"].as_str(), path.file_stem().unwrap().to_str());
            pod_ranges.push(plan["podRange"].to_string());
        }
    }
    // All but the template cut from the default parent, and none finds an earlier one's range taken.
    assert!(pod_ranges.len() > 5);
    assert_eq!(pod_ranges.iter().collect::<BTreeSet<_>>().len(), 2, "{pod_ranges:?}");
    assert!(!sandbox.store().exists());

    fs::write(sandbox.path("skew.yaml"), "pools: [{name: legacy, kubernetes: 1.33}]")?;
    assert!(isolated(&sandbox, "plan skew.yaml").await?.expect(1)?.contains("KubeadmVersionSkew"));
    Ok(())
}

#[tokio::test]
async fn without_an_engine_no_fallback_stores_an_error_and_leaves_no_cluster() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let run = isolated(&sandbox, "e2e --no-fallback --keep --output json").await?.run(3)?;
    assert_eq!((run.verdict, run.kept, run.environment.fallbacks.len()), (Verdict::Error, false, 0));
    assert!(run.error.as_ref().unwrap().starts_with("check the host: engine: "), "{:?}", run.error);
    assert!(fs::read_to_string(sandbox.store().join(&run.id).join("junit.xml"))?.contains(r#"errors="2""#));
    assert_eq!(isolated(&sandbox, "down --all").await?.expect(0)?, "Removed 0 clusters.\n");
    Ok(())
}

#[tokio::test]
async fn doctor_prints_remedies_and_exits_3_on_what_is_fatal() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut doctor = sandbox.command("doctor --engine host --kubernetes 1.35 --output json")?;
    doctor.env("DOCKER_HOST", "unix:///nonexistent").env("HTTPS_PROXY", "http://me:secret@127.0.0.1:3128");
    let printed = finish(doctor.env("NODEPROOF_HOME", sandbox.path("home")).spawn()?, "").await?.expect(3)?;
    assert!(!printed.contains("secret"));
    let report: Value = serde_json::from_str(&printed)?;
    let check = |name: &str| report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    assert!(
        report["fit"] == false && check("engine")["status"] == "fatal" && check("proxy")["status"] == "warning",
        "{report}"
    );
    assert!(check("engine")["remedy"].is_string() && check("proxy")["remedy"].is_string());
    let is_v2 = fs::exists("/sys/fs/cgroup/cgroup.controllers")?;
    assert_eq!(check("cgroups")["status"], if is_v2 { "ok" } else { "fatal" });
    Ok(())
}

#[tokio::test]
async fn a_store_that_cannot_be_written_stops_the_run_at_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    fs::write(sandbox.store(), "a file")?;
    let finished = isolated(&sandbox, "e2e --engine host").await?;
    assert!(finished.stderr.contains("the run cannot be stored"), "{finished:?}");
    finished.expect(3).map(drop)
}

#[tokio::test]
async fn show_gives_the_stored_record_and_explains_a_failure() -> Result<()> {
    let (sandbox, run) = (Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    assert_eq!(sandbox.probe(&format!("show {}", run.id), 0).await?, run);
    let text = sandbox.run(&format!("show {}", run.id)).await?.expect(0)?;
    let words: Vec<String> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for wanted in [
        "scheduler api dns pod-network service storage kubelet policy",
        "worker pass FAIL pass pass pass pass pass pass",
        &format!("api-blocked-for-pods on {}-worker", run.cluster),
    ] {
        assert!(words.iter().any(|line| line == wanted), "{wanted}\n{text}");
    }
    Ok(())
}

#[tokio::test]
async fn the_record_is_a_fold_of_the_events_so_a_killed_run_opens() -> Result<()> {
    let (sandbox, run) = (Sandbox::with_fixtures()?, fixture(Verdict::Pass)?);
    let (directory, show) = (sandbox.store().join(&run.id), format!("show {}", run.id));
    fs::write(directory.join("run.json"), "{ damaged")?;
    assert_eq!(sandbox.probe(&show, 0).await?, run);

    fs::remove_file(directory.join("run.json"))?;
    let events = fs::read(directory.join("events.jsonl"))?;
    fs::write(directory.join("events.jsonl"), &events[..events.len() - 10])?;
    let killed = sandbox.probe(&show, 0).await?;
    assert_eq!((killed.verdict, killed.finished_at, killed.results), (Verdict::Interrupted, None, run.results));
    Ok(())
}

#[tokio::test]
async fn an_unreadable_run_is_named_and_hides_no_other() -> Result<()> {
    let sandbox = Sandbox::with_fixtures()?;
    for (id, content) in [("1-damaged", "{"), ("2-newer", r#"{"format":2}"#)] {
        fs::create_dir(sandbox.store().join(id))?;
        fs::write(sandbox.store().join(id).join("run.json"), content)?;
    }
    let listing: Listing = serde_json::from_str(&sandbox.run("runs --output json").await?.expect(0)?)?;
    assert!(listing.runs.len() >= 2 && listing.runs.is_sorted_by(|a, b| a.started_at >= b.started_at));
    assert!(listing.unreadable[0].error.contains("is in format 2"), "{listing:?}");
    assert!(listing.unreadable[1].error.contains("is damaged"), "{listing:?}");
    Ok(())
}

#[tokio::test]
async fn the_api_serves_runs_and_nothing_else_on_the_machine() -> Result<()> {
    let (sandbox, run) = (Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    fs::write(sandbox.path("private"), "private")?;
    std::os::unix::fs::symlink(sandbox.path("private"), sandbox.store().join(&run.id).join("evidence/link.txt"))?;
    let (_server, url) = sandbox.serve().await?;
    nodeproof_host::init_tls();
    let client = reqwest::Client::builder().no_proxy().timeout(std::time::Duration::from_secs(60)).build()?;
    let get = |path: String| client.get(format!("{url}/api/runs{path}"));

    let served: Value = serde_json::from_str(&get(format!("/{}", run.id)).send().await?.text().await?)?;
    assert_eq!(served, json!(run));
    let file = &run.results.iter().find_map(|result| result.evidence.first()).unwrap().file;
    let evidence = get(format!("/{}/evidence/{file}", run.id)).send().await?;
    assert_eq!(evidence.headers()["content-type"], "text/plain; charset=utf-8");
    assert!(evidence.text().await?.contains("Events:"));

    for file in ["link.txt", "..%2Frun.json", "..%2F..%2F..%2Fprivate"] {
        assert_eq!(get(format!("/{}/evidence/{file}", run.id)).send().await?.status(), 404, "{file}");
    }
    assert_eq!(get("/nothing".into()).send().await?.status(), 404);
    assert_eq!(get(String::new()).header("Host", "rebound.test").send().await?.status(), 403);
    Ok(())
}
