//! One round: probe, judge, and release the workers that passed.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use futures::future::{BoxFuture, OptionFuture, try_join_all};
use nodeproof_analysis::{Round, judge};
use nodeproof_model::{
    Deadline, ErrorKind, EventKind, Fault, Finding, Judgement, NodeFacts, Observation, Outcome, Part, Path, Probe,
    ProbeError, QUARANTINE_TAINT, Step, Verdict,
};
use nodeproof_probe::{Cni, Options, Report};
use nodeproof_provision::{ApiAccess, calico, evidence, settle, taints, volumes};

use crate::{
    inspection::Inspector,
    leftovers,
    round::{self, verdict},
    session::{Session, limit},
};

/// In the cluster's directory: a file named after the namespace of each round that is going, or did not get to clean up.
const PROBING: &str = "probing";

type Cleanup = BoxFuture<'static, Result<()>>;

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
        let (report, cleanup) = self.observe(&access.client, self.options(&ask, peers), &ask).await?;
        // The verdict does not wait for the probes' pods to go.
        let conclude = async {
            let report = report?;
            let judgement = self.judge(&ask, report.nodes, report.findings);
            let release = self.release(&access.client, &judgement, &ask);
            context.interruptible(recorder.step(Step::RELEASE, None, release)).await.map(|()| judgement)
        };
        let judgement = conclude.await;
        // A namespace left behind is on record, and takes nothing away from what was observed.
        let _ = recorder.step(round::CLEAN_UP, None, cleanup).await;
        let judgement = judgement?;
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
        // This nodeproof may be newer than the one that made the cluster.
        let agents =
            try_join_all(running.iter().filter(|_| self.state.kept).map(|node| self.context.agent.install(node)));
        let reach = async {
            let access = self.cluster.dial().await?;
            if Probe::Storage.is_chosen_by(&ask.only) && !ask.recovering {
                self.supply_volumes(&access.client, &ask.present()).await?;
            }
            Ok(access)
        };
        let ((_, access), mut peers) = (tokio::try_join!(agents, reach)?, Vec::new());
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
        if Probe::Storage.is_chosen_by(&ask.only) {
            self.supply_volumes(client, &ask.present()).await?;
        }
        Ok(())
    }

    async fn supply_volumes(&self, client: &kube::Client, workers: &[String]) -> Result<()> {
        if volumes::supply(&self.cluster, client, workers, 1).await? {
            let summary = "Using local volumes made in advance. Dynamic provisioning was not tested.";
            self.recorder.fall_back(Part::Storage, summary, "the node image has no storage provisioner".to_owned());
        }
        Ok(())
    }

    fn options(&self, ask: &Ask, peers: Vec<String>) -> Options {
        let (plan, mut options) = (&self.cluster.plan, Options::new(self.context.agent.image(), ask.present()));
        (options.peers, options.only, options.resolve) = (peers, ask.only.clone(), self.resolve.to_vec());
        options.tolerate = plan.pools.iter().flat_map(|pool| &pool.taints).map(|taint| taint.key.clone()).collect();
        options.tolerate.sort();
        options.tolerate.dedup();
        options.cni = match self.recorder.environment().cni_agent {
            Some(agent) => Cni::of(&agent),
            None if self.has_calico() => Cni::of(calico::AGENT),
            None => Cni::Agentless { name: "the routed network".to_owned() },
        };
        options.promised = true;
        // Some watchers cannot be asked whether they have caught up, such as the CNI's agent.
        let extra = if ask.recovering { Duration::from_mins(1) } else { Duration::ZERO };
        round::set_deadlines(&mut options, plan, extra);
        options
    }

    async fn observe(
        &self,
        client: &kube::Client,
        mut options: Options,
        ask: &Ask,
    ) -> Result<(Result<Report>, Cleanup)> {
        let (context, recorder, cluster) = (self.context, self.recorder, &self.cluster);
        let notes = self.claim.directory().join(PROBING);
        fs::create_dir_all(&notes)?;
        for note in fs::read_dir(&notes)?.flatten() {
            let namespace = note.file_name().to_string_lossy().into_owned();
            let remove = nodeproof_probe::remove_namespaces(client, &namespace, options.deadlines.cleanup);
            let removed = context.interruptible(async { Ok(remove.await) }).await?.map_err(anyhow::Error::msg);
            leftovers::record(
                recorder,
                [(format!("namespace {namespace}"), removed.and_then(|()| Ok(fs::remove_file(note.path())?)))],
            );
        }
        let inspector = Inspector { recorder, cluster, client, absent: &ask.absent };
        let (present, ruled_out, namespace) =
            (options.nodes.clone(), options.ruled_out.clone(), options.settle_namespace());
        let (steps, prober) = round::begin(recorder, client, options, ask.missing());
        // A fault is caused on a cluster that has met every prerequisite.
        let prepare =
            async { if ask.faults.is_empty() { prober.prepare_briefly().await } else { prober.prepare().await } };
        let prepare = async { Ok(inspector.watching(&present, &ruled_out, prepare).await) };
        let prepared = steps.prepared(context.interruptible(prepare).await)?;
        context.interruptible(self.inject(client, ask.faults.iter())).await?;

        let note = notes.join(namespace);
        fs::write(&note, "")?;
        steps.begin_probing();
        let round = prepared.probe_and_leave(&context.cancel, |report| inspector.inspect(report));
        // A volume in reserve spares the next check a wait. One that is made during a fault may go with it.
        let is_worth_it = self.state.kept && cluster.plan.faults.is_empty() && Probe::Storage.is_chosen_by(&ask.only);
        let reserve = OptionFuture::from(
            is_worth_it.then(|| context.interruptible(volumes::supply(cluster, client, &present, 2))),
        );
        let ((report, cleanup), _) = tokio::join!(inspector.watching(&present, &ruled_out, Box::pin(round)), reserve);
        let cleanup = async move { Ok(fs::remove_file(cleanup.await.map(|()| note).map_err(anyhow::Error::msg)?)?) };
        Ok((steps.end(report), Box::pin(cleanup)))
    }

    async fn release(&self, client: &kube::Client, judgement: &Judgement, ask: &Ask) -> Result<()> {
        try_join_all(judgement.workers.iter().map(async |worker| {
            // A choice of probes proves too little.
            let earlier = if worker.verdict == Verdict::Pass && ask.only.is_empty() {
                !taints::release(client, &worker.name, QUARANTINE_TAINT).await?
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
