//! One round: probe, judge, and release the workers that passed.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use anyhow::{Result, anyhow};
use futures::future::try_join_all;
use nodeproof_analysis::{Round, judge};
use nodeproof_model::{
    Cni, EventKind, Fault, Finding, Judgement, Observation, Outcome, Part, Path, Probe, ProbeError, Verdict,
};
use nodeproof_probe::{Options, Prober, Report};
use nodeproof_provision::{Cluster, calico, taints, volumes};

use crate::{Context, Interrupted, inspection::Inspector, recorder::Recorder, sabotage};

/// A worker that is known not to be in the cluster, so that waiting for it would be pointless.
pub(crate) struct Absent {
    pub node: String,
    pub error: ProbeError,
    /// The state of its token, if it failed to join.
    pub token: Option<Observation>,
}

pub(crate) struct Proof<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub cluster: &'a Cluster,
    pub client: &'a kube::Client,
    /// The workers to prove, absent ones included.
    pub workers: &'a [String],
    pub absent: &'a [Absent],
    /// Released workers that only help to prove the others.
    pub peers: &'a [String],
    pub only: &'a [Probe],
    pub resolve: &'a [String],
    /// Caused once the prerequisites hold.
    pub faults: &'a [Fault],
}

impl Proof<'_> {
    pub async fn run(&self) -> Result<Verdict> {
        let options = self.options();
        let probes: Vec<Probe> = Probe::ALL.iter().copied().filter(|&probe| options.wants(probe)).collect();
        let report = self.observe(options, &probes).await?;
        let (cluster, workers) = (&self.cluster.plan.cluster, self.workers);
        let judgement =
            judge(Round { cluster, workers, probes: &probes, nodes: &report.nodes, findings: &report.findings });
        self.recorder.emit(EventKind::Judged { nodes: report.nodes, judgement: judgement.clone() });
        self.context
            .interruptible(self.recorder.step("release proved workers", None, self.release(&judgement)))
            .await?;
        match judgement.rulings.into_iter().find(|ruling| ruling.status == nodeproof_model::Status::Error) {
            Some(ruling) if judgement.verdict == Verdict::Error => Err(anyhow!(
                "{} could not be probed on {}: {}",
                ruling.probe,
                ruling.node,
                ruling.reason.unwrap_or_default()
            )),
            _ => Ok(judgement.verdict),
        }
    }

    fn options(&self) -> Options {
        let present = self.workers.iter().filter(|worker| self.absent.iter().all(|absent| absent.node != **worker));
        let mut options = Options::new(self.context.agent.image(), present);
        (options.peers, options.only, options.resolve) =
            (self.peers.to_vec(), self.only.to_vec(), self.resolve.to_vec());
        options.cni = match self.recorder.environment().cni {
            Some(Cni::Routed) => nodeproof_probe::Cni::Agentless { name: "the routed network".to_owned() },
            _ => nodeproof_probe::Cni::Agent { daemon_set: calico::AGENT.to_owned(), enforces_policy: true },
        };
        options
    }

    async fn observe(&self, options: Options, probes: &[Probe]) -> Result<Report> {
        let (context, recorder) = (self.context, self.recorder);
        if options.wants(Probe::Storage)
            && context.interruptible(volumes::supply(self.cluster, self.client, &options.nodes)).await?
        {
            let summary = "Using local volumes made in advance. Dynamic provisioning was not tested.";
            recorder.fall_back(Part::Storage, summary, "the node image has no storage provisioner".to_owned());
        }

        let waiting = recorder.begin("await prerequisites", None);
        let missing: Vec<Finding> = self.absent.iter().flat_map(|absent| absent.findings(probes)).collect();
        missing.iter().for_each(|finding| recorder.found(waiting, finding));
        let step = Arc::new(AtomicU32::new(waiting));
        let inspector = Inspector { recorder, cluster: self.cluster, client: self.client, absent: self.absent };
        let (present, ruled_out) = (options.nodes.clone(), options.ruled_out.clone());
        let prober = Prober::new(self.client.clone(), options).on_finding({
            let (recorder, step) = (recorder.clone(), step.clone());
            move |finding| recorder.found(step.load(Ordering::Relaxed), finding)
        });
        let prepared =
            context.interruptible(async { Ok(inspector.watching(&present, &ruled_out, prober.prepare()).await) }).await;
        recorder.end(waiting, &prepared);
        let prepared = prepared?;

        let faults = self.faults.iter().filter(|fault| !fault.code.strikes_at_join());
        context.interruptible(sabotage::inject(context, recorder, self.cluster, self.client, faults)).await?;

        let probing = recorder.begin("probe", None);
        step.store(probing, Ordering::Relaxed);
        let round = prepared.probe_and_inspect(&context.cancel, |report| inspector.inspect(report));
        let mut report = inspector.watching(&present, &ruled_out, Box::pin(round)).await;
        if report.cancelled && report.cleanup_error.is_none() {
            return Err(Interrupted.into());
        }
        // A namespace left behind is on record, and takes nothing away from what was observed.
        recorder.emit(EventKind::StepEnded { step: probing, error: report.cleanup_error.take() });
        if report.cancelled {
            return Err(Interrupted.into());
        }
        report.findings.extend(missing);
        Ok(report)
    }

    async fn release(&self, judgement: &Judgement) -> Result<()> {
        try_join_all(judgement.workers.iter().map(async |worker| {
            // A choice of probes proves too little.
            let earlier = if worker.verdict == Verdict::Pass && self.only.is_empty() {
                !taints::release(self.client, &worker.name).await?
            } else if taints::is_released(self.client, &worker.name).await? {
                true
            } else {
                return Ok(());
            };
            self.recorder.emit(EventKind::Released { node: worker.name.clone(), earlier });
            Ok(())
        }))
        .await
        .map(drop)
    }
}

impl Absent {
    fn findings(&self, probes: &[Probe]) -> Vec<Finding> {
        let seen = Observation::new(Path::Join, &self.node, Err(self.error.clone()));
        let rest = probes.iter().filter(|&&probe| probe != Probe::NodeReady);
        let blocked = rest.map(|&probe| Finding::new(probe, &self.node, Outcome::Blocked { by: Probe::NodeReady }));
        [Finding::observed(Probe::NodeReady, &self.node, vec![seen])].into_iter().chain(blocked).collect()
    }
}
