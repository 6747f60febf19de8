//! One round: probe, judge, and release the workers that passed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use futures::future::try_join_all;
use nodeproof_analysis::{Round, judge};
use nodeproof_model::{
    Deadline, ErrorKind, EventKind, Fault, Finding, Judgement, NodeFacts, Observation, Outcome, Part, Path, Probe,
    ProbeError, Status, Step, Verdict,
};
use nodeproof_probe::{Options, Prober, Report};
use nodeproof_provision::{ApiAccess, calico, evidence, settle, taints, volumes};

use crate::{
    Interrupted,
    inspection::Inspector,
    session::{Session, limit},
};

/// What one round is to do.
#[derive(Default)]
pub(crate) struct Ask {
    /// The workers to prove, absent ones included.
    pub workers: Vec<String>,
    pub absent: Vec<Absent>,
    pub only: Vec<Probe>,
    /// Caused once the prerequisites hold.
    pub faults: Vec<Fault>,
    /// Findings that are on record already, to be judged with the round's.
    pub known: Vec<Finding>,
    /// Whether the API server or nodes have just restarted.
    pub recovering: bool,
}

/// A worker that is known not to be in the cluster, so that waiting for it would be pointless.
pub(crate) struct Absent {
    pub node: String,
    /// The probe whose failure blocks all the others.
    pub by: Probe,
    /// That failure, unless it is among the known findings.
    pub failure: Option<Observation>,
    /// The state of its token, if it failed to join.
    pub token: Option<Observation>,
}

impl Ask {
    fn probes(&self) -> Vec<Probe> {
        Probe::ALL.iter().copied().filter(|probe| probe.is_chosen_by(&self.only)).collect()
    }

    fn is_absent(&self, node: &str) -> bool {
        self.absent.iter().any(|absent| absent.node == node)
    }

    fn present(&self) -> Vec<String> {
        self.workers.iter().filter(|worker| !self.is_absent(worker)).cloned().collect()
    }

    fn missing(&self) -> Vec<Finding> {
        self.absent.iter().flat_map(|absent| absent.findings(&self.probes())).collect()
    }
}

impl Session<'_> {
    pub async fn prove(&self, mut ask: Ask) -> Result<Verdict> {
        let (context, recorder) = (self.context, self.recorder);
        let (access, peers) = context.interruptible(recorder.step("connect", None, self.connect(&mut ask))).await?;
        if ask.recovering {
            context
                .interruptible(recorder.step("let the cluster settle", None, self.settle(&access.client, &ask)))
                .await?;
        }
        let report = self.observe(&access.client, self.options(&ask, peers), &ask).await?;
        let judgement = self.judge(&ask, report.nodes, report.findings);
        let release = self.release(&access.client, &judgement, &ask);
        context.interruptible(recorder.step(Step::RELEASE, None, release)).await?;
        verdict(judgement)
    }

    /// Judges a round that cannot be tried, because the known findings say that the control plane is at fault.
    pub async fn give_up(&self, mut ask: Ask, client: Option<&kube::Client>) -> Result<Verdict> {
        ask.absent = ask.workers.iter().map(|worker| Absent::blocked_by(Probe::Restart, worker)).collect();
        let (step, node) = (self.recorder.begin("collect evidence", None), self.cluster.control_plane());
        ask.missing().iter().for_each(|finding| self.recorder.found(step, finding));
        if node.is_running().await? {
            self.recorder.collected(&evidence::of_node(&node).await);
        }
        self.recorder.end(step, &Ok(()));
        let judgement = self.judge(&ask, Vec::new(), ask.missing());
        if let Some(client) = client {
            // No worker has passed, so this only notes those that an earlier run has released.
            self.release(client, &judgement, &ask).await?;
        }
        verdict(judgement)
    }

    fn judge(&self, ask: &Ask, nodes: Vec<NodeFacts>, findings: Vec<Finding>) -> Judgement {
        let (cluster, findings) = (&self.cluster.plan.cluster, [ask.known.clone(), findings].concat());
        let judgement =
            judge(Round { cluster, workers: &ask.workers, probes: &ask.probes(), nodes: &nodes, findings: &findings });
        self.recorder.emit(EventKind::Judged { nodes, judgement: judgement.clone() });
        judgement
    }

    /// Notes the workers that have stopped, and gives the other workers that can serve as peers.
    async fn connect(&self, ask: &mut Ask) -> Result<(ApiAccess, Vec<String>)> {
        let (mut running, server) = (self.cluster.running_nodes().await?, self.cluster.plan.control_plane());
        ensure!(running.iter().any(|node| node.name == server), "the container {server} is not running");
        let stopped = ask.present().into_iter().filter(|worker| running.iter().all(|node| node.name != *worker));
        ask.absent.extend(
            stopped.map(|name| Absent::not_joined(&name, ErrorKind::NotReady.error("its container is not running"))),
        );
        running.retain(|node| !ask.is_absent(&node.name));
        if self.state.kept {
            // This nodeproof may be newer than the one that made the cluster.
            try_join_all(running.iter().map(|node| self.context.agent.install(node))).await?;
        }
        let (access, mut peers) = (self.cluster.dial().await?, Vec::new());
        for node in running.into_iter().filter(|node| node.name != server && !ask.workers.contains(&node.name)) {
            peers.extend(taints::is_released(&access.client, &node.name).await?.then_some(node.name));
        }
        Ok((access, peers))
    }

    /// A cluster that never settles has a fault, and naming that is the probes' business.
    async fn settle(&self, client: &kube::Client, ask: &Ask) -> Result<()> {
        let (cluster, limit) = (&self.cluster, limit(&self.cluster.plan, Deadline::Restart));
        let nodes = [vec![cluster.plan.control_plane()], ask.present()].concat();
        if settle::system_pods(cluster, client, &nodes, limit).await.is_ok() {
            let _ = settle::watchers(cluster, client, &nodes, limit).await;
        }
        Ok(())
    }

    fn options(&self, ask: &Ask, peers: Vec<String>) -> Options {
        let (plan, mut options) = (&self.cluster.plan, Options::new(self.context.agent.image(), ask.present()));
        (options.peers, options.only, options.resolve) = (peers, ask.only.clone(), self.resolve.to_vec());
        options.tolerate = plan.pools.iter().flat_map(|pool| &pool.taints).map(|taint| taint.key.clone()).collect();
        options.tolerate.sort();
        options.tolerate.dedup();
        options.cni = match self.has_calico() {
            true => nodeproof_probe::Cni::Agent { daemon_set: calico::AGENT.to_owned(), enforces_policy: true },
            false => nodeproof_probe::Cni::Agentless { name: "the routed network".to_owned() },
        };
        // Some watchers cannot be asked whether they have caught up, such as the CNI's agent.
        let extra = if ask.recovering { Duration::from_mins(1) } else { Duration::ZERO };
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
        options
    }

    async fn observe(&self, client: &kube::Client, options: Options, ask: &Ask) -> Result<Report> {
        let (context, recorder, cluster) = (self.context, self.recorder, &self.cluster);
        if options.wants(Probe::Storage)
            && context.interruptible(volumes::supply(cluster, client, &options.nodes)).await?
        {
            let summary = "Using local volumes made in advance. Dynamic provisioning was not tested.";
            recorder.fall_back(Part::Storage, summary, "the node image has no storage provisioner".to_owned());
        }

        let (waiting, missing) = (recorder.begin("await prerequisites", None), ask.missing());
        missing.iter().for_each(|finding| recorder.found(waiting, finding));
        let step = Arc::new(AtomicU32::new(waiting));
        let inspector = Inspector { recorder, cluster, client, absent: &ask.absent };
        let (present, ruled_out) = (options.nodes.clone(), options.ruled_out.clone());
        let prober = Prober::new(client.clone(), options).on_finding({
            let (recorder, step) = (recorder.clone(), step.clone());
            move |finding| recorder.found(step.load(Ordering::Relaxed), finding)
        });
        let prepared =
            context.interruptible(async { Ok(inspector.watching(&present, &ruled_out, prober.prepare()).await) }).await;
        recorder.end(waiting, &prepared);
        let prepared = prepared?;
        context.interruptible(self.inject(client, ask.faults.iter())).await?;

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

    async fn release(&self, client: &kube::Client, judgement: &Judgement, ask: &Ask) -> Result<()> {
        try_join_all(judgement.workers.iter().map(async |worker| {
            // A choice of probes proves too little.
            let earlier = if worker.verdict == Verdict::Pass && ask.only.is_empty() {
                !taints::release(client, &worker.name).await?
            } else if taints::is_released(client, &worker.name).await? {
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

fn verdict(judgement: Judgement) -> Result<Verdict> {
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

impl Absent {
    pub fn blocked_by(by: Probe, node: &str) -> Absent {
        Absent { node: node.to_owned(), by, failure: None, token: None }
    }

    pub fn not_joined(node: &str, error: ProbeError) -> Absent {
        Absent {
            failure: Some(Observation::new(Path::Join, node, Err(error))),
            ..Absent::blocked_by(Probe::NodeReady, node)
        }
    }

    fn findings(&self, probes: &[Probe]) -> Vec<Finding> {
        let failed = self.failure.clone().map(|seen| Finding::observed(self.by, &self.node, vec![seen]));
        let rest = probes.iter().filter(|&&probe| probe != self.by);
        failed
            .into_iter()
            .chain(rest.map(|&probe| Finding::new(probe, &self.node, Outcome::Blocked { by: self.by })))
            .collect()
    }
}
