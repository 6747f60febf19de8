//! Version skew between real releases, and a join during a real upgrade.

use std::fs;

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, await_line, finish, signal};
use nodeproof_model::{
    PreflightCheck::{self, *},
    Probe, Run, Status, Verdict,
};
use rustix::process::Signal;

use crate::{
    own_work::{has_image, nodes_by, write_image},
    shared::{healthy, kubectl, name},
};

/// The failed checks of each pool.
fn failed(run: &Run) -> Vec<(&str, &[PreflightCheck])> {
    run.preflight().map(|(pool, condition)| (pool, condition.failed.as_slice())).collect()
}

async fn has_container(name: &str) -> Result<bool> {
    Ok(healthy().await?.cluster.engine.cli().args(["container", "inspect", name]).output().await?.status.success())
}

pub async fn an_older_worker_is_blocked_until_the_check_is_skipped() -> Result<()> {
    let (sandbox, name) = (Sandbox::new()?, name("skew"));
    let scenario = "pools: [{name: general}, {name: legacy, kubernetes: 1.33}]\nsteps: [check]";
    fs::write(sandbox.path("skew.yaml"), scenario)?;
    let run = sandbox.probe(&format!("e2e skew.yaml --cni routed --keep --name {name}"), 1).await?;
    assert_eq!(failed(&run), [("general", &[][..]), ("legacy", &[KubeadmVersionSkew])]);
    assert_eq!(
        (run.verdict, run.workers[0].verdict, run.workers[1].verdict),
        (Verdict::Blocked, Verdict::Pass, Verdict::Blocked)
    );
    assert!(run.conditions.iter().any(|one| one.is_preflight() && one.pool.is_none() && !one.status));
    assert!(run.stages.is_empty() && run.warnings().any(|one| one.kind == "StepsAreDone"));
    let junit = fs::read_to_string(sandbox.store().join(&run.id).join("junit.xml"))?;
    assert!(junit.contains(r#"<failure message="KubeadmVersionSkew: kubeadm 1.33."#), "{junit}");

    let (join, legacy) = (format!("join --cluster {name} --kubernetes 1.33"), format!("{name}-worker2"));
    let run = sandbox.probe(&format!("{join} --preflight ControlPlaneVersionSkew"), 1).await?;
    assert_eq!(failed(&run), [("legacy", &[KubeadmVersionSkew, ControlPlaneVersionSkew][..])]);
    assert!(run.results.is_empty() && !has_container(&legacy).await?);

    // What an upgrade that was killed leaves behind.
    let record = "configmap nodeproof-upgrade -n kube-system";
    kubectl(&sandbox, &name, &format!("create {record} --from-literal target=1.35")).await?;
    let run = sandbox.probe(&format!("{join} --deadline preflight=2s"), 1).await?;
    assert_eq!(failed(&run), [("legacy", &[ControlPlaneIsStable][..])]);
    kubectl(&sandbox, &name, &format!("delete {record}")).await?;

    let mut cut = sandbox.command(&format!("join --cluster {name} --output json"))?.spawn()?;
    await_line(cut.stderr.as_mut(), "start  worker2: join").await?;
    signal(&cut, Signal::INT)?;
    finish(cut, "").await?.run(130)?;
    assert!(!has_container(&legacy).await?, "a join that is cut short leaves nothing");

    let mut killed = sandbox.command(&format!("join --cluster {name}"))?.spawn()?;
    await_line(killed.stderr.as_mut(), "done   worker2: boot").await?;
    killed.kill().await?;
    let run = sandbox.probe(&format!("check --cluster {name} --only scheduler"), 0).await?;
    assert!(run.workers.len() == 1 && !has_container(&legacy).await?, "the next run removes what a killed join left");

    let image = write_image(&sandbox, "for-later")?;
    sandbox.run(&format!("load --cluster {name} image.tar")).await?.expect(0)?;
    fs::remove_file(sandbox.path("image.tar"))?;
    let run = sandbox.probe(&format!("{join} --skip-preflight KubeadmVersionSkew"), 0).await?;
    assert_eq!(run.preflight().map(|(_, pool)| pool.skipped.clone()).collect::<Vec<_>>(), [[KubeadmVersionSkew]]);
    let facts = run.nodes.iter().find(|node| node.name == legacy).context("it did not join")?;
    assert!(facts.kubelet_version.as_ref().is_some_and(|version| version.starts_with("v1.33.")), "{facts:?}");
    assert!(run.workers.len() == 1 && run.workers[0].released && has_image(&sandbox, &name, &legacy, &image).await?);

    let exported = sandbox.run(&format!("kubeconfig --cluster {name}")).await?.expect(0)?;
    assert!(nodes_by(&exported).await?.ends_with(&legacy));
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    assert!(nodes_by(&exported).await.is_err());
    Ok(())
}

pub async fn a_join_waits_for_an_upgrade_and_then_passes() -> Result<()> {
    let (sandbox, name) = (Sandbox::new()?, name("upgrade"));
    // The restart comes first because an upgrade has to find etcd at the new address.
    fs::write(sandbox.path("old.yaml"), "kubernetes: 1.33\nsteps: [restart: {rotateIp: true}]")?;
    let mut e2e =
        sandbox.command(&format!("e2e old.yaml --workers 1 --cni routed --keep --name {name} --output json"))?;
    let run = finish(e2e.args(["--", "sh", "-c", "echo printed; exit 7"]).spawn()?, "").await?.run(1)?;
    let command = run.result(&run.plan.control_plane(), Probe::Command).context("the command has no result")?;
    assert_eq!((command.status, command.reason.as_deref()), (Status::Fail, Some("sh: exit status: 7")));
    assert_eq!((run.verdict, run.workers[0].verdict, run.stages.len()), (Verdict::Fail, Verdict::Pass, 1));

    let join = format!("join --cluster {name} --kubernetes 1.34");
    let early = sandbox.probe(&join, 1).await?;
    assert_eq!(failed(&early), [("general", &[KubernetesVersionSkew, KubeadmVersionSkew][..])]);

    let mut upgrade = sandbox.command(&format!("upgrade --cluster {name} --kubernetes 1.34 --output json"))?.spawn()?;
    await_line(upgrade.stderr.as_mut(), "done   record the target").await?;
    let (upgraded, joined) = tokio::try_join!(async { finish(upgrade, "").await?.run(0) }, sandbox.probe(&join, 0))?;

    let step =
        |run: &Run, name: &str| run.steps.iter().find(|step| step.name == name).cloned().context(name.to_owned());
    let (waited, ended) =
        (step(&joined, "wait, since the control plane is being upgraded to 1.34")?, step(&upgraded, "record the end")?);
    assert!(waited.started_at < ended.started_at && ended.started_at < step(&joined, "boot")?.started_at);
    assert_eq!(upgraded.workers[0].verdict, Verdict::Pass);
    let minors = joined.nodes.iter().map(|node| node.kubelet_version.as_deref().and_then(|version| version.get(..5)));
    assert_eq!(minors.collect::<Vec<_>>(), [Some("v1.34"), Some("v1.33"), Some("v1.34")]);
    assert!(kubectl(&sandbox, &name, "version").await?.contains("Server Version: v1.34."));
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0).map(drop)
}
