//! What is measured on one kept cluster, which begins with two workers and ends with eight.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use nodeproof_host::{Home, process, retry};
use nodeproof_model::{Probe, Run, Verdict};
use nodeproof_provision::cluster::state::State;

use crate::{
    baseline::Baseline,
    cpu::Profile,
    figures::{Cost, Limits, against, cpu_for_each, say, say_cost, times},
    program::{LIMIT, Program},
};

pub const NAME: &str = "bench-kept";
const WORKERS: [usize; 2] = [2, 8];
const DROP: &str = "add table ip bench; add chain ip bench pods { type filter hook forward priority -10; }; \
                    add rule ip bench pods tcp dport 6443 drop";

/// With the pods and Services that it needs, it waits for two of kube-proxy's syncs. It samples nothing.
pub const ONE_PROBE: Probe = Probe::EndpointRemoval;

/// Those that change something and wait for the cluster to follow. None samples.
const WAITING_PROBES: [Probe; 4] = [ONE_PROBE, Probe::Policy, Probe::Storage, Probe::Deletion];

fn check_of(probes: impl IntoIterator<Item = Probe>) -> String {
    format!("check --only {}", Vec::from_iter(probes.into_iter().map(|probe| probe.to_string())).join(","))
}

/// Two workers then have five pods, as they would if the volume's pod were the server and its probes cost nothing.
fn check_with_five_pods() -> String {
    check_of(Probe::ALL.iter().copied().filter(|probe| ![Probe::Storage, Probe::Deletion].contains(probe)))
}

pub struct Kept<'a> {
    pub program: &'a Program,
    pub baseline: &'a Baseline,
    pub rounds: usize,
}

impl Kept<'_> {
    pub async fn measure(&self, limits: &mut Limits, busybox: &Path) -> Result<()> {
        let (program, cni) = (self.program, self.baseline.cni());
        process::output(program.command(&format!("load --cluster {NAME}")).arg(busybox), LIMIT).await?;
        let kubeconfig = State::directory(&Home::locate()?, NAME)?.join("kubeconfig");

        let [mut floor, mut theirs, mut ours, mut dropped, mut one, mut four, mut five] = [const { Vec::new() }; 7];
        for _ in 0..self.rounds {
            floor.push(self.floor(&kubeconfig, WORKERS[0]).await?);
            self.settle().await?;
            theirs.push(self.baseline.check(&kubeconfig).await?);
            ours.push(self.run("check", Verdict::Pass).await?.1);
            one.push(self.run(&check_of([ONE_PROBE]), Verdict::Pass).await?.1);
            four.push(self.run(&check_of(WAITING_PROBES), Verdict::Pass).await?.1);
            five.push(self.run(&check_with_five_pods(), Verdict::Pass).await?.1);
            dropped.push(self.check_a_drop().await?);
        }
        limits.compare(&format!("check, {cni}"), &times(&ours), &times(&theirs), 0.8);
        limits.compare(&format!("A dropped packet, {cni}"), &times(&dropped), &times(&ours), 2.0);
        say_cost(&format!("Floor: a pod on each worker, {cni}"), &floor);
        say(&format!("Floor: one probe against the script, {cni}"), &against(&times(&one), &times(&theirs)));
        say(&format!("Floor: four probes against the script, {cni}"), &against(&times(&four), &times(&theirs)));
        say(&format!("Floor: five pods against the script, {cni}"), &against(&times(&five), &times(&theirs)));
        say_cost(&format!("The script, {cni}"), &theirs);
        self.profile(&format!("CPU seconds of check, {cni}")).await?;

        // So many nodes may starve a small machine, on which all the rest can still be measured.
        if let Err(error) = self.grow(limits, &kubeconfig, [&ours, &floor, &one]).await {
            limits.miss(&format!("8 workers, {cni}"), &error);
            return Ok(());
        }
        let measure = format!("CPU seconds with 8 workers, {cni}");
        if let Err(error) = self.profile(&measure).await {
            limits.miss(&measure, &error);
        }
        Ok(())
    }

    /// `few` has the costs of `check`, of a pod on each worker and of one probe, with two workers.
    async fn grow(&self, limits: &mut Limits, kubeconfig: &Path, few: [&[Cost]; 3]) -> Result<()> {
        let (cni, [mut ours, mut floor, mut one]) = (self.baseline.cni(), [const { Vec::new() }; 3]);
        self.run(&format!("join --workers {}", WORKERS[1] - WORKERS[0]), Verdict::Pass).await?;
        for round in 1..=self.rounds {
            floor.push(self.floor(kubeconfig, WORKERS[1]).await?);
            for (costs, command) in [(&mut ours, "check".to_owned()), (&mut one, check_of([ONE_PROBE]))] {
                match self.run(&command, Verdict::Pass).await {
                    Ok((_, cost)) => costs.push(cost),
                    Err(error) => limits.miss(&format!("{command} of 8 workers, {cni}, round {round}"), &error),
                }
            }
        }
        ensure!(!ours.is_empty() && !one.is_empty(), "no round passed");
        let (few, many) =
            (few.map(|it| cpu_for_each(it, WORKERS[0])), [ours, floor, one].map(|it| cpu_for_each(&it, WORKERS[1])));
        limits.compare(&format!("CPU for each of 8 workers against 2, {cni}"), &many[0], &few[0], 1.1);
        say(&format!("Floor: the same for a pod on each, {cni}"), &against(&many[1], &few[1]));
        say(&format!("Floor: the same for one probe, {cni}"), &against(&many[2], &few[2]));
        Ok(())
    }

    async fn floor(&self, kubeconfig: &Path, count: usize) -> Result<Cost> {
        let workers = (2..=count).map(|number| format!("{NAME}-worker{number}")).chain([format!("{NAME}-worker")]);
        self.settle().await?;
        self.baseline.pod_on_each_worker(kubeconfig, &Vec::from_iter(workers)).await
    }

    async fn profile(&self, measure: &str) -> Result<()> {
        self.settle().await?;
        let check = self.program.measure(self.program.command(&format!("check --cluster {NAME}")), Verdict::Pass);
        Profile::of(check).await.map(|(_, profile)| say(measure, &profile.by_process()))
    }

    async fn run(&self, command: &str, verdict: Verdict) -> Result<(Run, Cost)> {
        self.settle().await?;
        self.program.measure(self.program.command(&format!("{command} --cluster {NAME}")), verdict).await
    }

    async fn check_a_drop(&self) -> Result<Cost> {
        let nft = async |line| {
            let mut exec = self.program.command(&format!("exec --cluster {NAME} worker -- nft"));
            process::output(exec.arg(line), LIMIT).await
        };
        nft(DROP).await?;
        let checked = self.run("check", Verdict::Fail).await;
        let (run, cost) = nft("delete table ip bench").await.and(checked)?;
        let is_ours =
            |cause: &nodeproof_model::Cause| cause.culprit.as_ref().is_some_and(|it| it.place.contains("bench"));
        ensure!(run.causes.iter().any(is_ours), "{} does not name the rule", run.id);
        Ok(cost)
    }

    /// Waits until the last one's namespace is gone.
    async fn settle(&self) -> Result<()> {
        retry(LIMIT, "waiting for a namespace to go", || async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let listed = self.program.run(&format!("kubectl --cluster {NAME} -- get namespaces")).await?;
            ensure!(!listed.contains("Terminating"), "it is still there");
            Ok(())
        })
        .await
    }
}
