//! `cargo xtask bench BASELINE`: nodeproof beside plain kind and a script, taking turns on one engine.
//!
//! `docs/performance.md` has the method. Its arguments are the binary and the script, and then perhaps `--rounds N`.

mod baseline;

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use baseline::{Baseline, Calico};
use jiff::Timestamp;
use nodeproof_e2e::Sandbox;
use nodeproof_host::{Home, process, retry};
use nodeproof_model::{Cni, Run, Step};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::{Engine, cluster::state::State};
use tokio::process::Command;

const LIMIT: Duration = Duration::from_secs(20 * 60);
const KEPT: &str = "bench-kept";

struct Bench {
    program: PathBuf,
    script: PathBuf,
    rounds: usize,
    engine: Engine,
    /// As `--engine` takes it.
    choice: &'static str,
    sandbox: Sandbox,
    peak_bytes: u64,
    is_missed: bool,
}

struct Timed {
    to_verdict: f64,
    to_exit: f64,
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
}

fn spread(values: &[f64]) -> String {
    let (least, most) = values.iter().fold((f64::MAX, 0.0), |(least, most), one| (one.min(least), one.max(most)));
    format!("{:.1} s ({least:.1} to {most:.1})", median(values))
}

impl Bench {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(line.split_whitespace()).current_dir(self.sandbox.path(""));
        for name in ["STORE", "CALICO_MANIFEST", "IMAGE_ARCHIVE"] {
            command.env_remove(format!("NODEPROOF_{name}"));
        }
        command
    }

    async fn nodeproof(&self, line: &str) -> Result<String> {
        process::output(&mut self.command(line), LIMIT).await
    }

    /// Runs a command that has to prove every worker, and watches its memory.
    async fn time(&mut self, mut command: Command) -> Result<Timed> {
        let (began, start) = (Timestamp::now(), Instant::now());
        let (child, group) = process::spawn(command.args(["--output", "json"]))?;
        let status = format!("/proc/{}/status", child.id().unwrap_or_default());
        let watch = async {
            loop {
                let text = fs::read_to_string(&status).unwrap_or_default();
                let peak = text.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse().ok());
                self.peak_bytes = self.peak_bytes.max(1024 * peak.unwrap_or(0));
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let printed = tokio::select! {
            printed = process::finish("nodeproof", child, group, LIMIT) => printed?,
            never = watch => never,
        };
        let (to_exit, run) = (start.elapsed().as_secs_f64(), serde_json::from_str::<Run>(&printed)?);
        let release = run.steps.iter().find(|step| step.name == Step::RELEASE).context("it released no worker")?;
        let to_verdict = release.started_at.duration_since(began).as_secs_f64();
        Ok(Timed { to_verdict: to_verdict + release.duration_ms.unwrap_or(0) as f64 / 1000.0, to_exit })
    }

    async fn e2e(&mut self, calico: Option<&Calico>, flags: &str) -> Result<Timed> {
        let cni = if calico.is_some() { Cni::Calico } else { Cni::Routed };
        let mut command =
            self.command(&format!("e2e --engine {} --node-image offline --cni {cni} {flags}", self.choice));
        if let Some(Calico { manifest, images }) = calico {
            command.arg("--calico-manifest").arg(manifest).arg("--image-archive").arg(images);
        }
        self.time(command).await
    }

    fn compare(&mut self, measure: &str, ours: &[f64], theirs: &[f64], limit: f64) {
        let ratio = median(ours) / median(theirs);
        self.report(measure, &format!("{} against {}: {ratio:.2}", spread(ours), spread(theirs)), ratio, limit);
    }

    fn report(&mut self, measure: &str, text: &str, figure: f64, limit: f64) {
        self.is_missed |= figure > limit;
        println!("{measure:<38} {text}; limit {limit}{}", if figure > limit { "  MISSED" } else { "" });
    }

    async fn on(&mut self, calico: Option<&Calico>) -> Result<()> {
        let busybox = self.sandbox.path("busybox.tar");
        let baseline = Baseline::prepare(&self.engine, &busybox, calico).await?;
        let cni = baseline.cni();

        // This also fills every cache.
        self.e2e(calico, &format!("--keep --name {KEPT}")).await?;
        let checks = self.checks(&baseline, &busybox).await;
        let (ours, theirs) = self.nodeproof(&format!("down --cluster {KEPT}")).await.and(checks)?;
        self.compare(&format!("check, {cni}"), &ours, &theirs, 0.6);

        let [mut ours, mut exits, mut eight, mut kind, mut theirs] = [const { Vec::new() }; 5];
        for round in 1..=self.rounds {
            let (alone, all) = baseline.run(&self.script).await?;
            let Timed { to_verdict, to_exit } = self.e2e(calico, "").await?;
            let large = self.e2e(calico, "--workers 8").await?.to_verdict;
            eprintln!("{cni}, round {round}: baseline {all:.1} s, e2e {to_verdict:.1} s, with 8 workers {large:.1} s");
            kind.push(alone);
            theirs.push(all);
            ours.push(to_verdict);
            exits.push(to_exit);
            eight.push(large);
        }
        self.compare(&format!("e2e, {cni}"), &ours, &theirs, 0.6);
        self.compare(&format!("e2e, {cni}, 8 workers against 2"), &eight, &ours, 2.0);
        println!("{:<38} {}; kind alone {}", format!("e2e, {cni}, with teardown"), spread(&exits), spread(&kind));
        Ok(())
    }

    async fn checks(&mut self, baseline: &Baseline, busybox: &Path) -> Result<(Vec<f64>, Vec<f64>)> {
        process::output(self.command(&format!("load --cluster {KEPT}")).arg(busybox), LIMIT).await?;
        let kubeconfig = State::directory(&Home::locate()?, KEPT)?.join("kubeconfig");
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..self.rounds {
            self.settle().await?;
            theirs.push(baseline.check(&self.script, &kubeconfig).await?);
            self.settle().await?;
            ours.push(self.time(self.command(&format!("check --cluster {KEPT}"))).await?.to_exit);
        }
        Ok((ours, theirs))
    }

    /// Waits until the last one's namespace is gone.
    async fn settle(&self) -> Result<()> {
        retry(LIMIT, "waiting for a namespace to go", || async {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let listed = self.nodeproof(&format!("kubectl --cluster {KEPT} -- get namespaces")).await?;
            ensure!(!listed.contains("Terminating"), "it is still there");
            Ok(())
        })
        .await
    }

    async fn all(&mut self) -> Result<()> {
        baseline::write_busybox(&self.sandbox.path("busybox.tar")).await?;
        self.on(None).await?;
        let file = |name| env::var_os(name).map(std::path::absolute).transpose();
        match (file("NODEPROOF_CALICO_MANIFEST")?, file("NODEPROOF_IMAGE_ARCHIVE")?) {
            (Some(manifest), Some(images)) => self.on(Some(&Calico { manifest, images })).await?,
            _ => println!("SKIPPED: Calico; set NODEPROOF_CALICO_MANIFEST and NODEPROOF_IMAGE_ARCHIVE"),
        }
        self.nodeproof("agent-image --out agent.tar").await?;
        let image = self.sandbox.path("agent.tar").metadata()?.len();
        for (measure, bytes, limit) in
            [("Peak memory of nodeproof", self.peak_bytes, 100.0), ("Agent image", image, 5.0)]
        {
            ensure!(bytes > 0, "{measure} could not be measured");
            self.report(measure, &format!("{:.1} MB", bytes as f64 / 1e6), bytes as f64 / 1e6, limit);
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let (program, script, rounds) = match arguments.as_slice() {
        [program, script] => (program, script, 5),
        [program, script, flag, rounds] if flag == "--rounds" => (program, script, rounds.parse::<usize>()?.max(1)),
        _ => bail!("usage: cargo xtask bench BASELINE [--rounds N]"),
    };
    // It is up throughout, as a user's own would be.
    let (engine, private) = match Engine::host(None).await {
        Ok(engine) => (engine, None),
        Err(_) => {
            PrivateEngine::acquire(&Home::locate()?).await.map(|private| (private.engine.clone(), Some(private)))?
        }
    };
    let (program, script, sandbox) = (std::path::absolute(program)?, std::path::absolute(script)?, Sandbox::new()?);
    let choice = if private.is_some() { "private" } else { "host" };
    let mut bench = Bench { program, script, rounds, engine, choice, sandbox, peak_bytes: 0, is_missed: false };
    let outcome = bench.all().await.map(|()| ExitCode::from(u8::from(bench.is_missed)));
    drop(bench.engine);
    let outcome = match outcome {
        Err(error) => Err(error.context(format!("its runs are kept in {}", bench.sandbox.keep().display()))),
        measured => measured,
    };
    if let Some(private) = private {
        private.release().await?;
    }
    outcome
}
