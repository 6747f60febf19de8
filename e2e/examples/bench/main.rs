//! `cargo xtask bench BASELINE`: nodeproof beside plain kind and a script, taking turns on one engine.
//!
//! `docs/performance.md` has the method. Its arguments are the binary and the script, and then those of [`USAGE`].

mod baseline;
mod cpu;
mod figures;
mod kept;
mod program;

use std::{env, path::Path, process::ExitCode};

use anyhow::{Context, Result, bail, ensure};
use baseline::{Baseline, Calico};
use cpu::Profile;
use figures::{Limits, against, say, say_cost, spread, times};
use kept::Kept;
use nodeproof_e2e::Sandbox;
use nodeproof_host::Home;
use nodeproof_model::{Cni, Probe, Run, Step, Verdict};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::Engine;
use program::{Program, end_of};

const USAGE: &str = "usage: cargo xtask bench BASELINE [--rounds N] [--cni routed|calico]";
const CALICO_FILES: &str = "NODEPROOF_CALICO_MANIFEST and NODEPROOF_IMAGE_ARCHIVE";
const PREREQUISITES: &str = "await prerequisites";
/// A scenario file, in the sandbox.
const ONE_PROBE: &str = "one-probe.yaml";

/// In seconds. No probe has done anything by then.
fn until_pods_can_start(run: &Run) -> Result<f64> {
    Ok(end_of(run, PREREQUISITES)?.duration_since(run.started_at).as_secs_f64())
}

struct Bench<'a> {
    program: &'a Program,
    script: &'a Path,
    rounds: usize,
    /// The one network to measure on.
    only: Option<Cni>,
    engine: Engine,
    limits: Limits,
}

impl Bench<'_> {
    async fn on(&mut self, calico: Option<&Calico>) -> Result<()> {
        let (program, busybox) = (self.program, self.program.sandbox.path("busybox.tar"));
        let baseline = Baseline::prepare(&self.engine, self.script, &busybox, calico).await?;
        let cni = baseline.cni();

        // This also fills every cache.
        let [keep, join, down] =
            ["--keep --name", "join --cluster", "down --cluster"].map(|it| format!("{it} {}", kept::NAME));
        program.e2e(calico, &keep).await?;
        let measured =
            Kept { program, baseline: &baseline, rounds: self.rounds }.measure(&mut self.limits, &busybox).await;
        program.run(&down).await.and(measured)?;

        std::fs::write(program.sandbox.path(ONE_PROBE), format!("probes: [{}]", kept::ONE_PROBE))?;
        let [mut ours, mut joins, mut kind, mut theirs, mut one] = [const { Vec::new() }; 5];
        let [mut made, mut joined_up, mut networked, mut started] = [const { Vec::new() }; 4];
        for round in 1..=self.rounds {
            let (alone, all) = baseline.run().await?;
            let (run, cost) = program.e2e(calico, &keep).await?;
            let joined = program.measure(program.command(&join), Verdict::Pass).await;
            let (join, its_cost) = program.run(&down).await.and(joined)?;
            joins.push(its_cost);
            one.push(program.e2e(calico, ONE_PROBE).await?.1);
            made.push(until_pods_can_start(&run)?);
            joined_up.push(until_pods_can_start(&join)?);
            networked.push(program.until_found(&join, Probe::CniReady)?);
            started.push(program.until_found(&join, Probe::Scheduler)?);
            eprintln!("{cni}, round {round}: baseline {:.1} s, e2e {:.1} s", all.time, cost.time);
            kind.push(alone);
            theirs.push(all);
            ours.push(cost);
        }
        self.limits.compare(&format!("e2e, {cni}"), &times(&ours), &times(&theirs), 0.6);
        self.limits.compare(&format!("A fresh worker, {cni}"), &times(&joins), &times(&kind), 0.5);
        say(&format!("Floor: e2e with one probe, {cni}"), &against(&times(&one), &times(&theirs)));
        say(&format!("Floor: e2e until a pod can start, {cni}"), &spread(&made));
        say(&format!("Floor: join until a pod can start, {cni}"), &spread(&joined_up));
        say(&format!("Floor: join until its CNI is ready, {cni}"), &against(&networked, &times(&kind)));
        say(&format!("Floor: join until probe pods run, {cni}"), &against(&started, &times(&kind)));
        if calico.is_none() {
            say_cost("Floor: kubeadm init", &baseline.kubeadm_init(self.rounds).await?);
        }

        let ((run, _), profile) = Profile::of(program.e2e(calico, "")).await?;
        let phases = [
            ("control plane", "create with kind"),
            ("join", Step::JOIN),
            ("network", PREREQUISITES),
            ("probes", Step::RELEASE),
        ];
        let phases = phases.map(|(phase, step)| Ok((phase, end_of(&run, step)?)));
        say(&format!("CPU seconds of e2e, {cni}"), &profile.by_process());
        say("", &profile.by_phase(&phases.into_iter().collect::<Result<Vec<_>>>()?));
        Ok(())
    }

    async fn all(&mut self) -> Result<()> {
        let Program { sandbox, peak_bytes, .. } = self.program;
        baseline::write_busybox(&sandbox.path("busybox.tar")).await?;
        if self.only != Some(Cni::Calico) {
            self.on(None).await?;
        }
        let file = |name| env::var_os(name).map(std::path::absolute).transpose();
        match (file("NODEPROOF_CALICO_MANIFEST")?, file("NODEPROOF_IMAGE_ARCHIVE")?) {
            _ if self.only == Some(Cni::Routed) => {}
            (Some(manifest), Some(images)) => self.on(Some(&Calico { manifest, images })).await?,
            _ if self.only.is_some() => bail!("--cni calico needs {CALICO_FILES}"),
            _ => println!("SKIPPED: Calico; set {CALICO_FILES}"),
        }
        say("Binary", &format!("{:.1} MB", self.program.path.metadata()?.len() as f64 / 1e6));
        self.program.run("agent-image --out agent.tar").await?;
        for (measure, bytes, limit) in [
            ("Peak memory of nodeproof", peak_bytes.get(), 100.0),
            ("Agent image", sandbox.path("agent.tar").metadata()?.len(), 5.0),
        ] {
            ensure!(bytes > 0, "{measure} could not be measured");
            self.limits.report(measure, &format!("{:.1} MB", bytes as f64 / 1e6), bytes as f64 / 1e6, limit);
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [program, script, flags @ ..] = arguments.as_slice() else { bail!(USAGE) };
    let (mut rounds, mut only) = (5, None);
    for flag in flags.chunks(2) {
        match Vec::from_iter(flag.iter().map(String::as_str))[..] {
            ["--rounds", count] => rounds = count.parse::<usize>().context(USAGE)?.max(1),
            ["--cni", "routed"] => only = Some(Cni::Routed),
            ["--cni", "calico"] => only = Some(Cni::Calico),
            _ => bail!(USAGE),
        }
    }
    // It is up throughout, as a user's own would be.
    let (engine, private) = match Engine::host(None).await {
        Ok(engine) => (engine, None),
        Err(_) => {
            PrivateEngine::acquire(&Home::locate()?).await.map(|private| (private.engine.clone(), Some(private)))?
        }
    };
    let program = Program {
        path: std::path::absolute(program)?,
        engine: if private.is_some() { "private" } else { "host" },
        sandbox: Sandbox::new()?,
        peak_bytes: Default::default(),
    };
    let script = &Path::new(script).canonicalize().with_context(|| format!("the baseline {script}"))?;
    let mut bench = Bench { program: &program, script, rounds, only, engine, limits: Limits::default() };
    let outcome = bench.all().await.map(|()| ExitCode::from(u8::from(bench.limits.is_missed)));
    drop(bench);
    let outcome = match outcome {
        Err(error) => Err(error.context(format!("its runs are kept in {}", program.sandbox.keep().display()))),
        measured => measured,
    };
    if let Some(private) = private {
        private.release().await?;
    }
    outcome
}
