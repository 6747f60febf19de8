//! Runs the binary that is being measured.

use std::{cell::Cell, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use nodeproof_e2e::Sandbox;
use nodeproof_host::process;
use nodeproof_model::{Cni, Event, EventKind, Probe, Run, Step, Verdict};
use tokio::process::Command;

use crate::{baseline::Calico, figures::Cost};

pub const LIMIT: Duration = Duration::from_secs(20 * 60);

pub struct Program {
    pub path: PathBuf,
    /// As `--engine` takes it.
    pub engine: &'static str,
    pub sandbox: Sandbox,
    pub peak_bytes: Cell<u64>,
}

/// Of the last step that has this name.
pub fn end_of(run: &Run, name: &str) -> Result<Timestamp> {
    let end = |it: &Step| it.started_at + SignedDuration::from_millis(it.duration_ms.unwrap_or(0) as i64);
    let ends = run.steps.iter().filter(|step| step.name == name).map(end);
    ends.max().with_context(|| format!("{} has no step \"{name}\"", run.id))
}

impl Program {
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.path);
        command.args(line.split_whitespace()).current_dir(self.sandbox.path(""));
        for name in ["STORE", "CALICO_MANIFEST", "IMAGE_ARCHIVE"] {
            command.env_remove(format!("NODEPROOF_{name}"));
        }
        command
    }

    pub async fn run(&self, line: &str) -> Result<String> {
        process::output(&mut self.command(line), LIMIT).await
    }

    /// Runs a command that has to come to this verdict, and watches its memory.
    pub async fn measure(&self, mut command: Command, verdict: Verdict) -> Result<(Run, Cost)> {
        let (output, cost) = Cost::of(async {
            let (child, _group) = process::spawn(command.args(["--output", "json"]))?;
            let status = format!("/proc/{}/status", child.id().unwrap_or_default());
            let watch = async {
                loop {
                    let text = fs::read_to_string(&status).unwrap_or_default();
                    let peak = text.split("VmHWM:").nth(1).and_then(|it| it.split_whitespace().next()?.parse().ok());
                    self.peak_bytes.update(|known| known.max(1024 * peak.unwrap_or(0)));
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            };
            tokio::select! {
                output = tokio::time::timeout(LIMIT, child.wait_with_output()) => Ok(output??),
                never = watch => never,
            }
        })
        .await?;
        let said = String::from_utf8_lossy(&output.stderr);
        let run = serde_json::from_slice::<Run>(&output.stdout).with_context(|| said.to_string())?;
        ensure!(
            run.verdict == verdict,
            "{} ended as {}: {}",
            run.id,
            run.verdict,
            run.error.as_deref().unwrap_or(&said)
        );
        Ok((run, cost))
    }

    /// The seconds from the start of a run until every node has this probe's result.
    pub fn until_found(&self, run: &Run, probe: Probe) -> Result<f64> {
        let text = fs::read_to_string(self.sandbox.store().join(&run.id).join("events.jsonl"))?;
        let events = text.lines().map(serde_json::from_str).collect::<Result<Vec<Event>, _>>()?;
        let is_its = |it: &&Event| matches!(&it.kind, EventKind::Found { finding, .. } if finding.probe == probe);
        let last = events.iter().rfind(is_its).with_context(|| format!("{} has no result of {probe}", run.id))?;
        Ok(last.at.duration_since(run.started_at).as_secs_f64())
    }

    /// Its time is that to the last worker's release.
    pub async fn e2e(&self, calico: Option<&Calico>, flags: &str) -> Result<(Run, Cost)> {
        let cni = if calico.is_some() { Cni::Calico } else { Cni::Routed };
        let mut command =
            self.command(&format!("e2e --engine {} --node-image offline --cni {cni} {flags}", self.engine));
        if let Some(Calico { manifest, images }) = calico {
            command.arg("--calico-manifest").arg(manifest).arg("--image-archive").arg(images);
        }
        let began = Timestamp::now();
        let (run, cost) = self.measure(command, Verdict::Pass).await?;
        let time = end_of(&run, Step::RELEASE)?.duration_since(began).as_secs_f64();
        Ok((run, Cost { time, ..cost }))
    }
}
