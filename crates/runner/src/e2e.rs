//! `e2e`: make a cluster, prove its workers, go through the scenario's steps, and remove it.

use std::path::PathBuf;

use anyhow::Result;
use nodeproof_model::{Change, Command, Condition, EventKind, Fault, Run, Verdict, text::count};
use nodeproof_plan::{Flags, Resolved, Scenario};
use nodeproof_provision::{
    Cluster, Shelf, evidence,
    state::{Claim, State},
};

use crate::{
    Context, Error, Interrupted, UserCommand,
    engines::Lease,
    fitness::Survey,
    forwarding, leases,
    materials::{Materials, Quartermaster, Supplied},
    proof::Ask,
    recorder::Recorder,
    session::Session,
};

pub struct E2e {
    pub scenario: Scenario,
    pub flags: Flags,
    pub calico_manifest: Option<PathBuf>,
    pub image_archives: Vec<PathBuf>,
    /// Names outside the cluster for pods to look up.
    pub resolve: Vec<String>,
    pub keep: Keep,
    pub command: Option<UserCommand>,
}

/// When to leave the cluster running. An interrupted run never does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keep {
    Never,
    OnFailure,
    Always,
}

impl Keep {
    fn applies(self, outcome: &Result<Verdict>) -> bool {
        match outcome {
            Ok(Verdict::Pass) => self == Keep::Always,
            Err(error) if error.is::<Interrupted>() => false,
            _ => self != Keep::Never,
        }
    }
}

pub async fn e2e(context: &Context, request: E2e) -> Result<Run, Error> {
    let supplied = Supplied::read(request.calico_manifest.as_deref(), &request.image_archives).await?;
    let (resolved, claim) = leases::reserve(&context.home, &request.scenario, &request.flags).await?;
    let plan = &resolved.plan;
    let start = || {
        request.command.iter().try_for_each(|command| command.check(plan))?;
        Ok(Recorder::start(context, Command::E2e, plan, &plan.worker_names(), &plan.probes)?)
    };
    let recorder = match start() {
        Ok(recorder) => recorder,
        Err(error) => return Err(claim.forget().map_or_else(Error::from, |()| error)),
    };
    recorder.learn_origin().await;

    let mut job = Job {
        context,
        recorder: &recorder,
        request: &request,
        resolved: &resolved,
        claim: &claim,
        lease: None,
        session: None,
    };
    let outcome = Box::pin(job.make_and_prove(supplied)).await;
    let Job { lease, session, .. } = job;

    let kept = session.is_some() && request.keep.applies(&outcome);
    let cleanup = async {
        let left = match session {
            Some(mut session) if kept => {
                session.state.kept = true;
                session.save()
            }
            // The state outlives a teardown that fails, so that `down` can try again.
            Some(session) => async { forwarding::stop(claim.directory()).await.and(session.cluster.tear_down().await) }
                .await
                .and_then(|()| claim.forget()),
            None => claim.forget(),
        };
        let closed = match lease {
            Some(lease) => lease.close().await,
            None => Ok(()),
        };
        left.and(closed)
    };
    let cleaned = recorder.step(if kept { "keep the cluster" } else { "tear down" }, None, cleanup).await;
    // Something left behind spoils a pass. It hides no worse news: the failed step is on record.
    let outcome =
        outcome.and_then(|verdict| if verdict == Verdict::Pass { cleaned.map(|()| verdict) } else { Ok(verdict) });
    Ok(recorder.finish(outcome, kept, context.reports))
}

/// A run in progress, with whatever cleanup will have to deal with.
struct Job<'a> {
    context: &'a Context,
    recorder: &'a Recorder,
    request: &'a E2e,
    resolved: &'a Resolved,
    claim: &'a Claim,
    lease: Option<Lease>,
    session: Option<Session<'a>>,
}

impl Job<'_> {
    async fn make_and_prove(&mut self, supplied: Supplied) -> Result<Verdict> {
        let Job { context, recorder, request, resolved, claim, .. } = *self;
        let plan = &resolved.plan;

        let examine = async {
            let survey = Survey::make(context.agent, plan.engine).await;
            survey.insist(&context.home, plan, recorder).await.map(|()| survey)
        };
        let survey = recorder.step("check the host", None, examine).await?;
        let lease = recorder.step("get an engine", None, Lease::choose(context, recorder, plan.engine, survey)).await?;
        let lease = &*self.lease.insert(lease);
        let engine = lease.engine();
        recorder.learn(|environment| {
            (environment.engine, environment.engine_version) = (Some(lease.kind()), engine.version());
            (environment.kernel, environment.cgroup_version) = (engine.kernel(), engine.cgroup_version());
            environment.node_ranges.clone_from(&plan.node_ranges);
        });
        // Saved this early so that a `join` finds a cluster that is being provisioned, and waits for it.
        let state = State::new(plan.clone(), lease.kind(), engine.address())?;
        claim.save(&state)?;
        let (quartermaster, shelf) = (Quartermaster { context, recorder, engine }, Shelf::within(claim.directory()));
        let materials = context.interruptible(quartermaster.gather(plan, supplied, &shelf)).await?;

        let cluster = Cluster::new(engine.clone(), plan.clone(), &state.id);
        let session = Session { context, recorder, claim, state, cluster, resolve: &request.resolve };
        let session = self.session.insert(session);
        let mut verdict = session.create(&materials, resolved).await?;
        for (step, done) in plan.steps.iter().zip(0..) {
            if verdict != Verdict::Pass {
                let message = format!("{} of the scenario did not run.", count(plan.steps.len() - done, "step"));
                recorder.emit(EventKind::Condition {
                    condition: Condition::unmet("StepsAreDone", "EarlierProofFailed", message),
                });
                break;
            }
            verdict = session.take_step(step, faults_of_proof(resolved, done + 1)).await?;
        }
        match &request.command {
            Some(command) => session.run_command(command, verdict).await,
            None => Ok(verdict),
        }
    }
}

/// Faults are caused in the last proof, so that the steps before it are made on a sound cluster.
fn faults_of_proof(Resolved { plan, .. }: &Resolved, steps_done: usize) -> Vec<Fault> {
    plan.faults.iter().filter(|fault| fault.code.strikes_at_once() && steps_done == plan.steps.len()).cloned().collect()
}

impl Session<'_> {
    async fn create(&mut self, materials: &Materials, resolved: &Resolved) -> Result<Verdict> {
        self.save()?;
        let made = self.context.interruptible(self.make_control_plane(materials, &resolved.kind_config)).await;
        let node = self.cluster.control_plane();
        if made.as_ref().is_err_and(|error| !error.is::<Interrupted>()) && node.is_running().await.unwrap_or(false) {
            self.recorder.collected(&evidence::of_node(&node).await);
        }
        let mut plan = self.cluster.plan.clone();
        plan.kubernetes = made?;
        plan.pools
            .iter_mut()
            .filter(|pool| pool.kubernetes == resolved.plan.kubernetes)
            .for_each(|pool| pool.kubernetes = plan.kubernetes);
        self.cluster.plan = plan;

        let ask = Ask { only: resolved.plan.probes.clone(), faults: faults_of_proof(resolved, 0), ..Ask::default() };
        let workers = self.cluster.plan.workers.clone();
        self.admit_and_prove(workers, &materials.node_images, None, ask).await
    }

    async fn take_step(&mut self, step: &Change, faults: Vec<Fault>) -> Result<Verdict> {
        let plan = &self.cluster.plan;
        let (workers, only) = match step {
            Change::Check { nodes, only } if !only.is_empty() => (nodes.clone(), only.clone()),
            Change::Check { nodes, .. } => (nodes.clone(), plan.probes.clone()),
            _ => (plan.worker_names(), plan.probes.clone()),
        };
        self.recorder.emit(EventKind::StageStarted { name: step.name().to_owned(), workers: workers.clone() });
        let verdict = self.change(step, Ask { workers, only, faults, ..Ask::default() }).await;
        self.recorder.emit(EventKind::StageEnded);
        verdict
    }
}
