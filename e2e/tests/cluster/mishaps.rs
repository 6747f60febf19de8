//! Faults of the harness. None may blame a worker or leave anything behind.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use nodeproof_e2e::{Sandbox, await_line, finish, plain::docker, signal};
use nodeproof_host::{Home, retry};
use nodeproof_model::{Run, StepStatus, Verdict};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::Engine;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::{
    library::open_namespaces,
    shared::{Healthy, Skipped, healthy, name},
};

/// At each of these lines, something else is being created.
const MOMENTS: [&str; 6] = [
    "start  get an engine",
    "start  create the network",
    "start  control-plane: create with kind",
    "start  worker: boot",
    "start  worker: join",
    "start  probe",
];
const KUBECONFIG: &str = "# the user's own\n";

/// A user with a state of their own on the shared engine, so that their `down --all` touches no other test's cluster.
struct User {
    healthy: &'static Healthy,
    sandbox: Sandbox,
    before: Vec<String>,
}

impl User {
    async fn new() -> Result<User> {
        let (healthy, sandbox) = (healthy().await?, Sandbox::with_cache()?);
        fs::write(sandbox.path("kubeconfig"), KUBECONFIG)?;
        Ok(User { healthy, sandbox, before: healthy.inventory().await? })
    }

    fn command(&self, line: &str) -> Result<Command> {
        let (mut command, docker) = (self.sandbox.command(line)?, self.healthy.cluster.engine.cli());
        command.envs(docker.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.env("NODEPROOF_HOME", self.sandbox.path("")).env_remove("NODEPROOF_IMAGE_ARCHIVE");
        Ok(command)
    }

    async fn e2e_until(&self, moment: &str, flags: &str) -> Result<Child> {
        let (name, image) = (name("cut"), self.healthy.image()?);
        let line = format!(
            "e2e --workers 1 --cni routed --engine host --node-image {image} --name {name} --output json {flags}"
        );
        let mut e2e = self.command(&line)?.spawn()?;
        await_line(e2e.stderr.as_mut(), moment).await?;
        Ok(e2e)
    }

    async fn check_nothing_is_left(&self, after: &str) -> Result<()> {
        assert_eq!(self.healthy.inventory().await?, self.before, "{after}");
        assert_eq!(fs::read_dir(self.sandbox.path("state/clusters"))?.count(), 0, "a lease is left {after}");
        assert_eq!(fs::read_to_string(self.sandbox.path("kubeconfig"))?, KUBECONFIG);
        Ok(())
    }

    async fn interrupt(&self, moment: &str, how: Signal) -> Result<()> {
        let e2e = self.e2e_until(moment, "--keep").await?;
        signal(&e2e, how)?;
        let run = finish(e2e, "").await?.run(130)?;
        assert!(run.verdict == Verdict::Interrupted && was_torn_down(&run), "{moment}: {:?}", run.steps);
        assert_eq!(self.sandbox.probe("show latest", 0).await?, run);
        self.check_nothing_is_left(moment).await
    }

    async fn down_all(&self) -> Result<()> {
        finish(self.command("down --all")?.spawn()?, "").await?.expect(0).map(drop)
    }
}

fn was_torn_down(run: &Run) -> bool {
    !run.kept
        && run.steps.last().is_some_and(|step| (step.name.as_str(), step.status) == ("tear down", StepStatus::Done))
}

pub async fn an_interrupted_e2e_cleans_up() -> Result<()> {
    User::new().await?.interrupt("start  worker: boot", Signal::INT).await
}

pub async fn an_interrupted_check_cleans_up() -> Result<()> {
    let healthy = healthy().await?;
    // This name never resolves, which holds the round up.
    let flags = "--only dns --resolve nothing.default.svc.cluster.local. --output json";
    let mut check = healthy.sandbox.command(&format!("check --cluster {} {flags}", healthy.run.cluster))?.spawn()?;
    await_line(check.stderr.as_mut(), "worker: scheduler").await?;
    signal(&check, Signal::TERM)?;
    let run = finish(check, "").await?.run(130)?;
    assert!(run.verdict == Verdict::Interrupted && run.causes.is_empty(), "{:?}", run.causes);
    assert_eq!(open_namespaces(healthy).await?, [""; 0]);
    Ok(())
}

pub async fn a_signal_at_any_step_cleans_up_and_a_second_leaves_at_once() -> Result<()> {
    let user = User::new().await?;
    for (moment, how) in MOMENTS.into_iter().zip([Signal::INT, Signal::TERM].into_iter().cycle()) {
        user.interrupt(moment, how).await?;
    }
    let mut e2e = user.e2e_until("done   worker: boot", "").await?;
    signal(&e2e, Signal::INT)?;
    await_line(e2e.stderr.as_mut(), "Press Ctrl-C again").await?;
    signal(&e2e, Signal::INT)?;
    assert_eq!(finish(e2e, "").await?.expect(130)?, "", "it has not got as far as a report");
    user.down_all().await?;
    user.check_nothing_is_left("after two signals").await
}

/// All these runs have one name, so each can begin only once it has removed what the last has left.
pub async fn a_kill_at_any_step_is_recovered_by_the_next_command() -> Result<()> {
    let user = User::new().await?;
    for moment in MOMENTS {
        user.e2e_until(moment, "--keep").await?.kill().await?;
    }
    let last = finish(user.e2e_until("start  check the host", "--timeout 4s").await?, "").await?.run(3)?;
    assert_eq!(last.warnings().filter(|warning| warning.reason == "LeftoverRemoved").count(), 1);
    assert!(last.error.as_ref().is_some_and(|error| error.contains("--timeout of 4.0 s")) && was_torn_down(&last));
    user.check_nothing_is_left("after a timeout").await?;

    user.e2e_until(MOMENTS[2], "").await?.kill().await?;
    user.down_all().await?;
    user.check_nothing_is_left("after down --all").await?;
    let mut verdicts = Vec::new();
    for entry in fs::read_dir(user.sandbox.store())?.flatten().filter(|entry| entry.file_name() != ".index") {
        verdicts.push(serde_json::from_slice::<Run>(&fs::read(entry.path().join("run.json"))?)?.verdict);
    }
    assert_eq!(verdicts.iter().filter(|verdict| **verdict == Verdict::Interrupted).count(), MOMENTS.len() + 1);
    Ok(())
}

/// Leaves a frozen process in a container, as runc does if it is killed at the wrong moment. cgroup v2 has no such trap.
async fn freeze_something(engine: &Engine) -> Result<()> {
    let script = "cd /sys/fs/cgroup/freezer || exit 0
        mkdir test; sleep 999 >/dev/null 2>&1 & echo $! >test/cgroup.procs; echo FROZEN >test/freezer.state";
    engine
        .node(docker(engine, &["ps", "--filter", "name=control-plane", "--quiet"]).await?.trim())
        .run(&["sh", "-ec", script])
        .await
        .map(drop)
}

/// On a private engine of the test's own, which has no node image yet.
pub async fn a_cut_image_build_and_a_dead_private_engine_leave_nothing() -> Result<()> {
    healthy().await?.cluster.engine.network_namespace().ok_or(Skipped("the private engine is not in use"))?;
    let sandbox = Sandbox::with_cache()?;
    let home = Home::at(&sandbox.path(""));
    let start = |line: &str| {
        let mut command = sandbox.command(line)?;
        anyhow::Ok(command.env("NODEPROOF_HOME", sandbox.path("")).env_remove("NODEPROOF_IMAGE_ARCHIVE").spawn()?)
    };
    let listing = async |arguments: &[&str]| {
        let private = PrivateEngine::acquire(&home).await?;
        let listed = docker(&private.engine, arguments).await;
        private.release().await.and(listed)
    };
    let line = "e2e --workers 1 --cni routed --engine private --output json";

    let mut e2e = start(line)?;
    await_line(e2e.stderr.as_mut(), "start  get node images").await?;
    retry(Duration::from_secs(300), "waiting for the build", || async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        ensure!(listing(&["ps"]).await?.contains("nodeproof-build"), "it has no container yet");
        Ok(())
    })
    .await?;
    e2e.kill().await?;
    finish(start("down --all")?, "").await?.expect(0)?;
    assert!(!PrivateEngine::is_running(&home).await?);
    assert_eq!(listing(&["ps", "--all", "--quiet"]).await? + &listing(&["images", "--quiet"]).await?, "");

    let mut e2e = start(line)?;
    await_line(e2e.stderr.as_mut(), "start  probe").await?;
    let private = PrivateEngine::acquire(&home).await?;
    let daemon = private.engine.network_namespace().and_then(|path| path.iter().nth(2)?.to_str()?.parse().ok());
    freeze_something(&private.engine).await?;
    private.release().await?;
    kill_process(daemon.and_then(Pid::from_raw).context("the engine has no process")?, Signal::KILL)?;
    let run = finish(e2e, "").await?.run(3)?;
    assert!(
        run.error.as_ref().is_some_and(|error| error.contains("has gone away")) && run.causes.is_empty(),
        "{run:?}"
    );
    assert!(was_torn_down(&run) && !PrivateEngine::is_running(&home).await?, "{:?}", run.steps);

    let mut e2e = start(line)?;
    await_line(e2e.stderr.as_mut(), "start  control-plane: connect and taint").await?;
    let private = PrivateEngine::acquire(&home).await?;
    freeze_something(&private.engine).await?;
    private.release().await?;
    signal(&e2e, Signal::INT)?;
    assert!(was_torn_down(&finish(e2e, "").await?.run(130)?));
    assert_eq!(listing(&["ps", "--all", "--quiet"]).await? + &listing(&["volume", "ls", "--quiet"]).await?, "");
    assert!(!listing(&["network", "ls"]).await?.contains("nodeproof"));
    Ok(())
}

pub async fn a_full_or_read_only_store_is_an_error_of_the_harness() -> Result<()> {
    let (healthy, sandbox) = (healthy().await?, Sandbox::new()?);
    ensure!(rustix::process::geteuid().is_root(), Skipped("mounting a small file system takes root"));
    for (options, why, gets_to_probe) in [("size=32k", "No space left", true), ("ro", "Read-only file system", false)] {
        let script = r#"mkdir -p nodeproof-runs && mount -t tmpfs -o "$1" store nodeproof-runs && exec "$0" check --cluster "$2""#;
        let mut check = Command::new("unshare");
        check.args(["--mount", "sh", "-c", script]).arg(sandbox.command("")?.as_std().get_program());
        let output = check
            .args([options, &healthy.run.cluster])
            .env_remove("NODEPROOF_STORE")
            .current_dir(sandbox.path(""))
            .output()
            .await?;
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            output.status.code() == Some(3) && printed.contains("cannot be stored") && printed.contains(why),
            "{printed}"
        );
        assert_eq!((printed.contains("done   probe"), open_namespaces(healthy).await?), (gets_to_probe, Vec::new()));
    }
    Ok(())
}

pub async fn a_second_check_is_refused_and_a_killed_one_is_cleared() -> Result<()> {
    let healthy = healthy().await?;
    let line = format!("check --cluster {} --only api", healthy.run.cluster);
    let mut first = healthy.sandbox.command(&line)?.spawn()?;
    await_line(first.stderr.as_mut(), "worker: scheduler").await?;
    signal(&first, Signal::STOP)?;
    assert!(healthy.sandbox.run(&line).await?.stderr.contains("another nodeproof is using"));
    first.kill().await?;
    assert_eq!(open_namespaces(healthy).await?.len(), 1);
    let next = healthy.check("--only api", 0).await?;
    assert_eq!((next.warnings().count(), open_namespaces(healthy).await?), (1, Vec::new()));
    Ok(())
}

pub async fn a_cluster_whose_state_is_damaged_is_removed_by_its_label() -> Result<()> {
    let (healthy, name) = (healthy().await?, name("damaged"));
    let (before, label) = (healthy.inventory().await?, format!("--label=nodeproof.cluster={name}"));
    docker(&healthy.cluster.engine, &["network", "create", &label, "--label=nodeproof.cluster-id=lost", &name]).await?;
    fs::write(Home::locate()?.state(&format!("clusters/{name}"))?.join("cluster.json"), r#"{ "format": 1, "i"#)?;
    healthy.sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    assert_eq!(healthy.inventory().await?, before);
    Ok(())
}

pub async fn the_api_server_may_restart_during_the_probes() -> Result<()> {
    let healthy = healthy().await?;
    let (node, line) =
        (healthy.cluster.control_plane(), format!("check --cluster {} --output json", healthy.run.cluster));
    let server = node.run(&["pgrep", "-x", "kube-apiserver"]).await?;
    let mut check = healthy.sandbox.command(&line)?.spawn()?;
    await_line(check.stderr.as_mut(), "worker: scheduler").await?;
    signal(&check, Signal::STOP)?;
    node.run(&["kill", "-KILL", server.trim()]).await?;
    signal(&check, Signal::CONT)?;

    let run = finish(check, "").await?.run(0)?;
    let mut answers = run.results.iter().flat_map(|result| &result.observations).flat_map(|seen| &seen.answer);
    assert!(answers.any(|answer| answer.contains("-2/")), "a second namespace has answered");
    assert_eq!((run.results.len(), open_namespaces(healthy).await?), (run.latest_results().count(), Vec::new()));
    assert!(run.warnings().any(|warning| warning.reason == "ApiServerWentAway"));
    assert!(run.steps.iter().all(|step| step.error.is_none()), "a pass has no error in its JUnit report");
    let again = run.steps.iter().find(|step| step.name == "probe again").context("it does not say so")?;
    assert!(run.results.iter().all(|result| result.probe.is_prerequisite() || result.step == again.id));
    Ok(())
}
