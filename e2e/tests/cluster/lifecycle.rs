//! Whole runs, each on a cluster of its own. The shared one is stopped, and stands by as what must not be touched.

use std::{panic::AssertUnwindSafe, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use nodeproof_e2e::{Sandbox, await_line, finish, in_package, plain::docker, signal};
use nodeproof_model::{Cni, EngineKind, Part, Probe, QUARANTINE_TAINT, Run, Status, Verdict};
use rustix::process::Signal;

use crate::{
    kept::routes,
    shared::{causes, cells, healthy, kubectl, name, taints},
};

pub async fn one_worker_passes_and_nothing_is_left() -> Result<()> {
    let (healthy, neighbour) = (healthy().await?, name("neighbour"));
    let run = ["run", "--detach", "--network=none", "--entrypoint=sleep", "--name", &neighbour, healthy.image()?, "1h"];
    docker(&healthy.cluster.engine, &run).await?;
    let outcome = AssertUnwindSafe(one_worker_passes_beside_a_container()).catch_unwind().await;
    healthy.cluster.engine.remove_container(&neighbour).await?;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

async fn one_worker_passes_beside_a_container() -> Result<()> {
    let (healthy, sandbox) = (healthy().await?, Sandbox::new()?);
    let before = healthy.inventory().await?;
    std::fs::write(sandbox.path("kubeconfig"), "# the user's own\n")?;
    let (name, mut most_weight) = (name("one"), None);
    let line = format!("e2e --workers 1 --keep-on-failure --name {name} --output json");
    let weigh = async {
        let inspect = ["inspect", "--format", "{{.HostConfig.CpuShares}}", &format!("{name}-control-plane")];
        loop {
            let weight = docker(&healthy.cluster.engine, &inspect).await.unwrap_or_default();
            most_weight = most_weight.max(weight.trim().parse().ok());
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    };
    let finished = tokio::select! {
        finished = sandbox.run(&line) => finished?,
        never = weigh => never,
    };
    let progress = finished.stderr.clone();
    let run = finished.run(0)?;

    assert_eq!((run.verdict, run.workers.len(), run.workers[0].released, run.kept), (Verdict::Pass, 1, true, false));
    assert!(routes(&run, "worker", Probe::Service)?.contains("cluster-ip worker>worker"));
    let environment = &run.environment;
    let fell_back = |part| {
        environment.fallbacks.iter().any(|fallback| fallback.part == part && progress.contains(&fallback.summary))
    };
    assert_eq!(fell_back(Part::Engine), environment.engine == Some(EngineKind::Private));
    assert_eq!(fell_back(Part::NodeImage), environment.images.iter().any(|image| image.source == "packages"));
    assert_eq!(fell_back(Part::Cni), environment.cni == Some(Cni::Routed));
    assert!(!progress.contains('\x1b'), "progress in a pipe is plain lines");
    assert_eq!(most_weight, Some(2 * 1024), "it leaves the other container its part of the cores");

    assert_eq!(healthy.inventory().await?, before);
    assert_eq!(std::fs::read_to_string(sandbox.path("kubeconfig"))?, "# the user's own\n");
    assert_eq!(sandbox.probe("show latest", 0).await?, run);
    Ok(())
}

fn assert_api_fault(run: &Run) {
    assert_eq!((run.verdict, run.deliberate), (Verdict::Fail, true));
    assert_eq!(causes(run), ["api-blocked-for-pods@worker"]);
    assert_eq!(cells(run, Status::Fail), ["worker/api"]);
    assert!(cells(run, Status::Pass).contains(&"worker/node-ready".to_owned()));
    let workers: Vec<_> = run.workers.iter().map(|worker| (worker.verdict, worker.released)).collect();
    assert_eq!(workers, [(Verdict::Fail, false), (Verdict::Pass, true)]);
}

pub async fn a_broken_worker_stays_quarantined_until_it_is_repaired() -> Result<()> {
    let (healthy, sandbox, name) = (healthy().await?, Sandbox::new()?, name("broken"));
    let before = healthy.inventory().await?;
    assert_api_fault(
        &sandbox.probe(&format!("e2e --fault api-blocked-for-pods --keep-on-failure --name {name}"), 1).await?,
    );
    assert_eq!(taints(&sandbox, &name, "worker").await?, QUARANTINE_TAINT);
    assert_eq!(taints(&sandbox, &name, "worker2").await?, "");

    sandbox
        .run(&format!("exec --cluster {name} worker -- nft delete table ip fault-api-blocked-for-pods"))
        .await?
        .expect(0)?;
    assert!(!sandbox.probe(&format!("check --cluster {name} --only api"), 0).await?.workers[0].released);
    assert_eq!(taints(&sandbox, &name, "worker").await?, QUARANTINE_TAINT);
    assert!(sandbox.probe(&format!("check --cluster {name}"), 0).await?.workers[0].released);
    assert_eq!(taints(&sandbox, &name, "worker").await?, "");

    let mut kill = healthy.cluster.engine.cli();
    assert!(kill.args(["kill", &format!("{name}-worker2")]).output().await?.status.success());
    let run = sandbox.probe(&format!("check --cluster {name}"), 1).await?;
    assert_eq!(cells(&run, Status::Fail), ["worker2/node-ready"]);
    assert_eq!(run.workers[0].verdict, Verdict::Pass);

    sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    assert_eq!(healthy.inventory().await?, before);
    Ok(())
}

/// Named as the host's, the private engine is one whose loopback is not ours, like a remote one.
pub async fn an_engine_whose_ports_are_out_of_reach_works() -> Result<()> {
    let (healthy, sandbox) = (healthy().await?, Sandbox::new()?);
    let line = format!("e2e --workers 1 --cni routed --no-fallback --name {} --output json --node-image", name("host"));
    let mut e2e = sandbox.command(&line)?;
    let docker = healthy.cluster.engine.cli();
    e2e.arg(healthy.image()?).envs(docker.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
    let run = finish(e2e.spawn()?, "").await?.run(0)?;
    assert_eq!((run.environment.engine, run.workers[0].released), (Some(EngineKind::Host), true));
    Ok(())
}

pub async fn another_cni_is_installed_from_its_manifest() -> Result<()> {
    let (sandbox, name) = (Sandbox::new()?, name("cni"));
    let mut e2e = sandbox.command(&format!("e2e --keep --name {name} --output json --cni-manifest"))?;
    e2e.arg(in_package("cni/plain.yaml")).env_remove("NODEPROOF_IMAGE_ARCHIVE");
    let run = finish(e2e.spawn()?, "").await?.run(0)?;
    assert_eq!((run.environment.cni, run.environment.cni_agent.as_deref()), (Some(Cni::Other), Some("plain-cni")));
    assert!(cells(&run, Status::Pass).contains(&"worker/cni-ready".to_owned()));
    let skipped = ["worker", "worker2"].map(|node| ["policy", "host-port", "egress"].map(|it| format!("{node}/{it}")));
    assert_eq!(cells(&run, Status::Skipped), skipped.concat());
    let range =
        kubectl(&sandbox, &name, "-n plain-cni get daemonset plain-cni -o jsonpath={..annotations.range}").await?;
    assert_eq!(range, run.plan.pod_range.to_string());
    sandbox.run(&format!("check --cluster {name} --fault cni-broken")).await?.expect(2)?;
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0).map(drop)
}

pub async fn a_killed_run_is_recovered_and_removed() -> Result<()> {
    let (healthy, sandbox, name) = (healthy().await?, Sandbox::new()?, name("killed"));
    let before = healthy.inventory().await?;
    let mut e2e = sandbox.command(&format!("e2e --workers 1 --cni routed --name {name}"))?.spawn()?;
    await_line(e2e.stderr.as_mut(), "start  worker: join").await?;
    signal(&e2e, Signal::STOP)?;
    assert!(sandbox.run("runs").await?.expect(0)?.contains("running"));
    sandbox.run(&format!("down --cluster {name}")).await?.expect(3)?;
    e2e.kill().await?;

    let run = sandbox.probe("show latest", 0).await?;
    assert_eq!(run.verdict, Verdict::Interrupted);
    assert!(
        std::fs::read_to_string(sandbox.store().join(&run.id).join("junit.xml"))?.contains("the run did not finish")
    );
    assert!(
        sandbox
            .run("clusters")
            .await?
            .expect(0)?
            .lines()
            .any(|line| line.contains(&name) && line.contains("abandoned"))
    );
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    assert_eq!(healthy.inventory().await?, before);
    Ok(())
}
