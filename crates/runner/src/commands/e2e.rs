//! `e2e`: make a cluster, prove its workers, go through the scenario's steps, and remove it.

use anyhow::Result;
use nodeproof_model::{Change, Command, Condition, EventKind, Moment, Plan, Run, Verdict, text::count};
use nodeproof_plan::{Flags, Resolved, Scenario};
use nodeproof_provision::{
    Cluster,
    cluster::state::{Claim, State},
};
use nodeproof_verify::Interrupted;

use crate::{
    Asked, Context, Error, Files, UserCommand,
    machine::{clusters, engines::Lease, fitness::Survey, leases, leftovers},
    run::recorder::Recorder,
    steps::{
        change::change,
        create::create,
        faults,
        materials::{self, Materials, Supplied},
        prove::Ask,
        session::Session,
        user_command::run_command,
    },
};

#[derive(Clone)]
pub struct E2e {
    pub scenario: std::sync::Arc<Scenario>,
    pub flags: Flags,
    pub files: Files,
    pub asked: Asked,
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

impl E2e {
    pub(crate) fn check_commands(&self, plan: &Plan) -> Result<(), Error> {
        let steps = Vec::from_iter(
            plan.steps
                .iter()
                .filter_map(|step| if let Change::Run(it) = step { Some(UserCommand::of(it)) } else { None }),
        );
        steps.iter().chain(&self.command).enumerate().try_for_each(|(place, command)| command.check(plan, place == 0))
    }
}

pub async fn e2e(context: &Context, request: E2e) -> Result<Run, Error> {
    let supplied = Supplied::read(&request.files).await?;
    // First, since a killed run may hold this very name or these ranges.
    let left = leftovers::clusters(&context.home, &context.cancel).await?;
    let (resolved, claim) = leases::reserve(&context.home, &request.scenario, &request.flags).await?;
    let plan = &resolved.plan;
    let start = || {
        request.check_commands(plan)?;
        Ok(Recorder::start(context, Command::E2e, plan, &plan.worker_names(), &plan.probes)?)
    };
    let recorder = match start() {
        Ok(recorder) => recorder,
        Err(error) => return Err(claim.forget().map_or_else(Error::from, |()| error)),
    };
    recorder.learn_origin().await;
    leftovers::record(&recorder, left);

    let mut job = Job {
        context,
        recorder: &recorder,
        request: &request,
        resolved: &resolved,
        claim: &claim,
        lease: None,
        session: None,
        has_materials: false,
    };
    let outcome = Box::pin(job.make_and_prove(supplied)).await;
    let Job { mut lease, session, has_materials, .. } = job;

    let kept = has_materials && request.keep.applies(&outcome);
    let cleanup = async {
        let left = match (session, &mut lease) {
            (Some(mut session), _) if kept => {
                session.state.kept = true;
                let copied = session.archives().keep().await;
                session.save().and(copied)
            }
            (Some(session), Some(lease)) => match lease.revive(&context.home).await {
                Ok(()) => clusters::dismantle(&context.home, &session.cluster, &claim).await,
                gone => gone,
            },
            _ => claim.forget(),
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
    /// Until then there is no cluster to keep.
    has_materials: bool,
}

impl Job<'_> {
    async fn make_and_prove(&mut self, supplied: Supplied) -> Result<Verdict> {
        let Job { context, recorder, request, resolved, claim, .. } = *self;
        let plan = &resolved.plan;

        let examine = async {
            let survey = Survey::make(context.agent, plan.engine, Some(&context.home)).await;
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
        let state = State::new(plan.clone(), lease.kind(), &engine.address())?;
        claim.save(&state)?;
        let cluster = Cluster::new(engine.clone(), plan.clone(), &state.id);
        let session = Session { context, recorder, claim, state, cluster, asked: &request.asked };
        let (session, has_materials) = (self.session.insert(session), &mut self.has_materials);
        let work = async {
            let materials = context.interruptible(materials::gather(session, supplied)).await?;
            *has_materials = true;
            Box::pin(go_through(session, &materials, resolved, request)).await
        };
        context.watching_engine(engine, work).await
    }
}

async fn go_through(
    session: &mut Session<'_>,
    materials: &Materials,
    resolved: &Resolved,
    request: &E2e,
) -> Result<Verdict> {
    let (plan, recorder, command) = (&resolved.plan, session.recorder, request.command.as_ref());
    // Faults are caused in the last proof, so that the steps before it are made on a sound cluster.
    let last_proof = plan.steps.iter().rposition(|step| !matches!(step, Change::Run(_))).map_or(0, |place| place + 1);
    let faults_after = |steps| faults::due(plan, Moment::Running).filter(|_| steps == last_proof).cloned().collect();
    let ask = Ask { only: plan.probes.clone(), faults: faults_after(0), ..Ask::default() };
    let mut verdict = create(session, materials, &resolved.kind_config, ask).await?;
    // The user's own commands may change the files.
    if request.keep != Keep::Never && (command.is_some() || !plan.steps.is_empty()) {
        session.context.interruptible(session.archives().keep()).await?;
    }
    for (step, done) in plan.steps.iter().zip(0..) {
        if verdict != Verdict::Pass {
            let message = format!("{} of the scenario did not run.", count(plan.steps.len() - done, "step"));
            let condition = Condition::unmet("StepsAreDone", "EarlierProofFailed", message);
            recorder.emit(EventKind::Condition { condition });
            break;
        }
        let (workers, only) = match step {
            Change::Check { nodes, only } => (nodes.clone(), if only.is_empty() { &plan.probes } else { only }.clone()),
            Change::Run(_) => (Vec::new(), Vec::new()),
            _ => (session.cluster.plan.worker_names(), plan.probes.clone()),
        };
        recorder.emit(EventKind::StageStarted { name: step.name().to_owned(), workers: workers.clone() });
        let changed =
            change(session, step, Ask { workers, only, faults: faults_after(done + 1), ..Ask::default() }).await;
        recorder.emit(EventKind::StageEnded);
        verdict = changed?;
    }
    match command {
        Some(command) => run_command(session, command, verdict).await,
        None => Ok(verdict),
    }
}
