//! `e2e`: make a cluster, prove its workers, and remove it.

use std::path::PathBuf;

use anyhow::Result;
use nodeproof_model::{Command, Plan, Run, Verdict};
use nodeproof_provision::{
    Cluster, evidence,
    state::{Claim, State},
};

use crate::{
    Context, Error, Interrupted,
    engines::Lease,
    fitness::Survey,
    materials::{Quartermaster, Supplied},
    proof::Proof,
    provisioning::Builder,
    recorder::Recorder,
};

pub struct E2e {
    pub plan: Plan,
    pub calico_manifest: Option<PathBuf>,
    pub image_archives: Vec<PathBuf>,
    /// Names outside the cluster for pods to look up.
    pub resolve: Vec<String>,
    pub keep: Keep,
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
    let (plan, name) = (&request.plan, &request.plan.cluster);
    let supplied = Supplied::read(request.calico_manifest.as_deref(), &request.image_archives).await?;
    let claim = Claim::take(&context.home, name)?;
    let Some(claim) = claim.filter(|_| matches!(State::load(&context.home, name), Ok(None))) else {
        let advice = format!("choose another --name, or remove it with `down --cluster {name}`");
        return Err(Error::Usage(format!("cluster {name} already exists; {advice}")));
    };
    let recorder = match Recorder::start(context, Command::E2e, plan, &plan.worker_names(), &[]) {
        Ok(recorder) => recorder,
        Err(error) => return Err(claim.forget().err().unwrap_or(error).into()),
    };
    recorder.learn_origin().await;

    let mut job = Job { context, recorder: &recorder, request: &request, claim: &claim, lease: None, made: None };
    let outcome = job.make_and_prove(supplied).await;
    let Job { lease, made, .. } = job;

    let kept = made.is_some() && request.keep.applies(&outcome);
    let cleanup = async {
        let left = match made {
            Some((_, mut state)) if kept => {
                (state.kept, state.environment) = (true, recorder.environment());
                claim.save(&state)
            }
            // The state outlives a teardown that fails, so that `down` can try again.
            Some((cluster, _)) => cluster.tear_down().await.and_then(|()| claim.forget()),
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
    claim: &'a Claim,
    lease: Option<Lease>,
    made: Option<(Cluster, State)>,
}

impl Job<'_> {
    async fn make_and_prove(&mut self, supplied: Supplied) -> Result<Verdict> {
        let Job { context, recorder, request, claim, .. } = *self;
        let (plan, directory) = (&request.plan, claim.directory());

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
        });
        let materials = context
            .interruptible(Quartermaster { context, recorder, engine, plan, directory }.gather(supplied))
            .await?;

        let state = State::new(plan.clone(), lease.kind(), engine.address())?;
        claim.save(&state)?;
        let (cluster, state) = self.made.insert((Cluster::new(engine.clone(), plan.clone(), &state.id), state));
        let builder = Builder { context, recorder, cluster, materials: &materials, directory };
        let built = context.interruptible(builder.build()).await;
        if built.as_ref().is_err_and(|error| !error.is::<Interrupted>())
            && cluster.control_plane().is_running().await.unwrap_or(false)
        {
            recorder.collected(&evidence::of_node(&cluster.control_plane()).await);
        }
        let (access, absent) = built?;
        state.complete = true;

        let proof = Proof {
            context,
            recorder,
            cluster,
            client: &access.client,
            workers: &plan.worker_names(),
            absent: &absent,
            peers: &[],
            only: &[],
            resolve: &request.resolve,
            faults: &plan.faults,
        };
        proof.run().await
    }
}
