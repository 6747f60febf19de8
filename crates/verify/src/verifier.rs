//! One round: await the prerequisites, probe, inspect, judge, release and clean up.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use nodeproof_analysis::{Round, follow as choose, inspection::Inspection, judge_inspected};
use nodeproof_model::{
    Condition, Evidence, Finding, Judgement, NodeFacts, Probe, QUARANTINE_TAINT, Status, Step, Verdict, WorkerVerdict,
};
use nodeproof_probe::{
    CancellationToken, Options, Outage, Prober, Report,
    hidden::{Resend, Waits},
};

use crate::{
    Access, Host, Inspector, Interrupted, early, explained, following::Follower, interruptible, taints, traffic,
};

pub type Listener = Arc<dyn Fn(Progress) + Send + Sync>;

pub enum Progress<'a> {
    /// Steps follow one another. One that is interrupted never ends.
    Began(&'static str),
    /// With its error, if it failed.
    Ended(Option<String>),
    Found(&'a Finding),
    /// The API server has gone away. What this step has found with pods does not count, and the round begins again.
    Retracted,
    /// What an inspection has read and traced.
    Collected(Vec<Evidence>),
    Judged(Vec<NodeFacts>, &'a Judgement),
    /// The node is free of the taint: since just now, or since `earlier`.
    Released {
        node: &'a str,
        earlier: bool,
        uid: Option<&'a str>,
    },
    /// On a node. The words complete "waiting for".
    Waiting(&'a str, &'a str),
    Warned(Condition),
}

/// What to take off the workers that pass. A choice of probes proves too little for that.
pub enum Release {
    Nothing,
    /// The taints with this key.
    Taint(String),
    /// Our own taint. Any other worker that an earlier run has freed of it is reported as released too.
    Quarantine,
    /// Whatever the caller does for a worker that has passed.
    By(Approve),
}

/// Is given the Node's uid. Gives whether it has taken a taint off, or `None` if the node keeps its own.
pub type Approve = Arc<dyn Fn(Option<String>) -> BoxFuture<'static, Result<Option<bool>>> + Send + Sync>;

pub struct Verifier {
    /// Its `nodes` are those to probe.
    pub options: Options,
    /// Those that get a verdict: the nodes to probe, and any that are known to be absent.
    pub workers: Vec<String>,
    /// What was found without probing, to be reported and judged with the rest.
    pub known: Vec<Finding>,
    /// The same, but reported already.
    pub reported: Vec<Finding>,
    /// The flags that name the cluster in a cause's `rerun`, each after a space.
    pub flags: String,
    pub release: Release,
    pub access: Access,
    pub listener: Listener,
    pub host: Host,
    pub cancel: CancellationToken,
}

/// Nothing has been created yet.
pub struct Prepared<'a> {
    verifier: &'a Verifier,
    client: &'a kube::Client,
    waits: Waits,
    pub round: nodeproof_probe::Prepared,
}

pub struct Verified {
    /// An error unless every probe could be carried out, or a cause was found.
    pub verdict: Result<Verdict>,
    /// Whether the probes' namespace is gone. If not, that was a step's error, and takes nothing from the verdict.
    pub is_cleaned_up: bool,
}

struct Gathered<'a> {
    verifier: &'a Verifier,
    peers: Vec<String>,
    probes: Vec<Probe>,
    findings: Vec<Finding>,
}

impl Gathered<'_> {
    fn round<'a>(&'a self, nodes: &'a [NodeFacts]) -> Round<'a> {
        let Gathered { verifier: Verifier { flags, workers, .. }, peers, probes, findings } = self;
        Round { flags, workers, peers, probes, nodes, findings }
    }
}

impl Verifier {
    /// Awaits the prerequisites: all of them, or `briefly` just those that pods need to start.
    pub async fn prepare<'a>(&'a self, client: &'a kube::Client, briefly: bool) -> Result<Prepared<'a>> {
        // On someone else's cluster, a look at a stuck request takes a privileged pod.
        let parts = if matches!(self.access, Access::Pods) { 4 } else { 8 };
        let (mut options, waits) = (self.options.clone(), Waits::new(parts));
        let (listener, host, drops) = (self.listener.clone(), self.host.clone(), waits.clone());
        let found = move |finding: &Finding| {
            host.note(finding, |seen| drops.is_given_up(seen));
            listener(Progress::Found(finding));
        };
        let (listener, host) = (self.listener.clone(), self.host.clone());
        // The packets of a check that expects a denial are dropped on purpose.
        let has_denials = options.probing.checks.iter().any(|check| check.denied);
        options.waits = (!matches!(self.access, Access::None) && !has_denials).then(|| waits.clone());
        let prober = Prober::new(client.clone(), options)
            .on_finding(found.clone())
            .on_wait({
                let listener = listener.clone();
                move |node, what| listener(Progress::Waiting(node, what))
            })
            .on_outage(move |outage| follow(outage, listener.clone(), host.clone()));
        let prepare = async {
            self.known.iter().for_each(found);
            self.reported.iter().for_each(|finding| self.host.note(finding, |_| false));
            Ok(if briefly { prober.prepare_briefly().await } else { prober.prepare().await })
        };
        let round = self.step("await prerequisites", interruptible(&self.cancel, prepare)).await?;
        Ok(Prepared { verifier: self, client, waits, round })
    }

    /// Judges a report with all that was known before it, and releases the workers that pass, given a client.
    pub async fn conclude(&self, client: Option<&kube::Client>, report: Report) -> Result<Verdict> {
        self.conclude_inspected(client, report, &Inspection::default()).await
    }

    /// All that there is to judge.
    fn gather(&self, report: &Report) -> Gathered<'_> {
        let mut findings = [&self.reported[..], &report.findings, &self.known].concat();
        self.host.excuse(&mut findings);
        let releases = !matches!(self.release, Release::Nothing) && self.options.only.is_empty();
        findings.iter_mut().filter(|_| report.cluster_size != 1).for_each(|it| traffic::insist_on(it, releases));
        findings.extend(report.among_peers.iter().cloned());
        let others = report.nodes.iter().filter(|it| !it.control_plane && !self.workers.contains(&it.name));
        let (peers, probes) =
            (others.map(|it| it.name.clone()).collect(), self.options.probing.chosen(&self.options.only));
        Gathered { verifier: self, peers, probes, findings }
    }

    /// Does nothing unless a node has failed and may be inspected. Otherwise it ends the step that is going, and begins its own.
    async fn inspect(&self, inspector: &Inspector, resend: &Resend, report: &mut Report) -> Inspection {
        if matches!(self.access, Access::None) || self.known.iter().chain(&report.findings).all(|it| !it.went_wrong()) {
            return Inspection::default();
        }
        let gathered = self.gather(report);
        let choose = |nodes: &[NodeFacts]| choose(gathered.round(nodes));
        let first = choose(&report.nodes);
        if first.nodes.is_empty() {
            return Inspection::default();
        }
        (self.listener)(Progress::Ended(None));
        (self.listener)(Progress::Began(Step::INSPECT));
        let inspection = Follower { inspector, resend, findings: &gathered.findings }
            .inspect(&mut report.nodes, first, choose)
            .await;
        (self.listener)(Progress::Collected(inspection.evidence()));
        inspection
    }

    async fn conclude_inspected(
        &self,
        client: Option<&kube::Client>,
        report: Report,
        inspection: &Inspection,
    ) -> Result<Verdict> {
        let judgement = judge_inspected(self.gather(&report).round(&report.nodes), inspection);
        let alone = (report.cluster_size == 1 && self.options.wants(Probe::PodNetwork)).then(traffic::not_tried);
        report.warnings.into_iter().chain(alone).for_each(|warning| (self.listener)(Progress::Warned(warning)));
        (self.listener)(Progress::Judged(report.nodes.clone(), &judgement));
        if let Some(client) = client.filter(|_| !matches!(self.release, Release::Nothing)) {
            // One that cannot be released does not keep the others back.
            let each = Vec::from_iter(judgement.workers.iter().map(|worker| self.free(client, worker, &report.nodes)));
            let release = stream::iter(each)
                .buffered(self.options.concurrency.max(1))
                .collect::<Vec<_>>()
                .map(Result::<()>::from_iter);
            self.step(Step::RELEASE, interruptible(&self.cancel, release)).await?;
        }
        let mut unknown = judgement.rulings.into_iter().filter(|ruling| ruling.status == Status::Error);
        match unknown.next().filter(|_| judgement.verdict == Verdict::Error) {
            Some(it) => {
                Err(anyhow!("{} could not be probed on {}: {}", it.probe, it.node, it.reason.unwrap_or_default()))
            }
            None => Ok(judgement.verdict),
        }
    }

    async fn free(
        &self,
        client: &kube::Client,
        WorkerVerdict { name, verdict }: &WorkerVerdict,
        nodes: &[NodeFacts],
    ) -> Result<()> {
        let uid = nodes.iter().find(|node| node.name == *name).and_then(|node| node.uid.as_deref());
        let earlier = match (&self.release, *verdict == Verdict::Pass && self.options.only.is_empty()) {
            (Release::Taint(key), true) => !taints::release(client, name, uid, key).await?,
            (Release::By(approve), true) => match approve(uid.map(str::to_owned)).await? {
                Some(has_changed) => !has_changed,
                None => return Ok(()),
            },
            (Release::Quarantine, true) => !taints::release(client, name, uid, QUARANTINE_TAINT).await?,
            (Release::Quarantine, false) if taints::is_released(client, name).await? => true,
            _ => return Ok(()),
        };
        (self.listener)(Progress::Released { node: name, earlier, uid });
        Ok(())
    }

    async fn step<T>(&self, name: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
        (self.listener)(Progress::Began(name));
        let outcome = Box::pin(work).await;
        if !outcome.as_ref().is_err_and(|error| error.is::<Interrupted>()) {
            (self.listener)(Progress::Ended(outcome.as_ref().err().map(explained)));
        }
        outcome.context(name)
    }
}

/// Puts an outage on record as steps.
async fn follow(outage: Outage, listener: Listener, host: Host) {
    if outage == Outage::Began {
        listener(Progress::Retracted);
        listener(Progress::Ended(None));
        return listener(Progress::Began("wait for the API server"));
    }
    futures::future::OptionFuture::from(host.resupply.map(|resupply| resupply())).await;
    listener(Progress::Ended(None));
    listener(Progress::Began("probe again"));
}

impl Prepared<'_> {
    /// Does the rest. The report passes through `look`, and failures are inspected, while the probe pods still exist.
    ///
    /// To stop early, cancel the token and go on awaiting: cleanup then runs, with its own deadline.
    pub async fn finish<F: Future<Output = Report>>(self, look: impl FnOnce(Report) -> F) -> Verified {
        let Prepared { verifier, client, waits, round } = self;
        (verifier.listener)(Progress::Began("probe"));
        let inspector = Inspector::new(client, &verifier.options, verifier.access.clone());
        let (resend, mut inspection) = (round.resend.clone(), Inspection::default());
        let has_probed = CancellationToken::new();
        let early = has_probed.run_until_cancelled(Box::pin(early::give_up_on_drops(&inspector, &waits)));
        let inspect = |report| async {
            has_probed.cancel();
            let mut report = look(report).await;
            inspection = Box::pin(verifier.inspect(&inspector, &resend, &mut report)).await;
            report
        };
        let probe = async {
            let _at_its_end = has_probed.drop_guard_ref();
            Box::pin(round.probe_and_leave(&verifier.cancel, inspect)).await
        };
        let ((report, cleanup), _) = tokio::join!(probe, early);
        // The verdict does not wait for the probes' pods to go.
        let verdict = if report.cancelled {
            Err(Interrupted.into())
        } else {
            (verifier.listener)(Progress::Ended(None));
            verifier.conclude_inspected(Some(client), report, &inspection).await
        };
        let removed = verifier.step("remove the probes' namespace", async {
            let (probes_s, inspection_s) = tokio::join!(cleanup, inspector.clean_up());
            probes_s.and(inspection_s).map_err(anyhow::Error::msg)
        });
        Verified { verdict, is_cleaned_up: removed.await.is_ok() }
    }
}
