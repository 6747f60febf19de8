//! A round of probes as steps of a run, on whoever's cluster.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use nodeproof_model::{Deadline, Finding, Judgement, Plan, Status, Verdict};
use nodeproof_probe::{Options, Prepared, Prober, Report};

use crate::{Interrupted, recorder::Recorder};

pub(crate) const CLEAN_UP: &str = "remove the probes' namespace";

pub(crate) struct Steps<'a> {
    recorder: &'a Recorder,
    /// The one that findings are recorded under.
    current: Arc<AtomicU32>,
    /// Findings that were known without probing.
    known: Vec<Finding>,
}

/// Begins the step of the prerequisites, and gives a prober whose findings go on record.
pub(crate) fn begin<'a>(
    recorder: &'a Recorder,
    client: &kube::Client,
    options: Options,
    known: Vec<Finding>,
) -> (Steps<'a>, Prober) {
    let waiting = recorder.begin("await prerequisites", None);
    known.iter().for_each(|finding| recorder.found(waiting, finding));
    let current = Arc::new(AtomicU32::new(waiting));
    let prober = Prober::new(client.clone(), options).on_finding({
        let (recorder, step) = (recorder.clone(), current.clone());
        move |finding| recorder.found(step.load(Ordering::Relaxed), finding)
    });
    (Steps { recorder, current, known }, prober)
}

impl Steps<'_> {
    pub fn prepared(&self, prepared: Result<Prepared>) -> Result<Prepared> {
        self.recorder.end(self.current.load(Ordering::Relaxed), &prepared);
        prepared
    }

    pub fn begin_probing(&self) {
        self.current.store(self.recorder.begin("probe", None), Ordering::Relaxed);
    }

    /// Gives the report with the known findings in it.
    pub fn end(self, mut report: Report) -> Result<Report> {
        if !report.cancelled {
            self.recorder.end(self.current.load(Ordering::Relaxed), &Ok(()));
        }
        report.findings.extend(self.known);
        if report.cancelled { Err(Interrupted.into()) } else { Ok(report) }
    }
}

/// Takes the plan's deadlines, and lengthens the others by `extra`.
pub(crate) fn set_deadlines(options: &mut Options, plan: &Plan, extra: Duration) {
    let limits = &mut options.deadlines;
    for (name, limit) in [
        (Deadline::Prerequisites, &mut limits.prerequisites),
        (Deadline::PodStart, &mut limits.pod_start),
        (Deadline::PodRefused, &mut limits.pod_refused),
        (Deadline::Network, &mut limits.network),
        (Deadline::Kubelet, &mut limits.kubelet),
        (Deadline::Storage, &mut limits.storage),
        (Deadline::Cleanup, &mut limits.cleanup),
    ] {
        *limit = plan.deadline(name).unwrap_or(*limit + extra);
    }
}

pub(crate) fn verdict(judgement: Judgement) -> Result<Verdict> {
    match judgement.rulings.into_iter().find(|ruling| ruling.status == Status::Error) {
        Some(ruling) if judgement.verdict == Verdict::Error => Err(anyhow!(
            "{} could not be probed on {}: {}",
            ruling.probe,
            ruling.node,
            ruling.reason.unwrap_or_default()
        )),
        _ => Ok(judgement.verdict),
    }
}
