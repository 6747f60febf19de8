//! New workers: preflight, then their containers, their joins and their proof.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::future::{OptionFuture, join_all, try_join_all};
use nodeproof_model::{
    ErrorKind, Join, Moment, PlannedWorker, PreflightCheck::ControlPlaneIsStable, Probe, Step, Topology, Verdict,
};
use nodeproof_plan::{
    changes,
    preflight::{ControlPlane, is_skipped},
};
use nodeproof_provision::{
    ApiAccess,
    cluster::worker::{self, FailedJoin, JoinToken},
    docker::images,
    network::{calico, routed, split},
};
use nodeproof_verify::explained;
use tokio_util::task::AbortOnDropHandle;

use crate::steps::{
    absent::Absent,
    boot::{boot, set_up},
    faults,
    materials::{self, NodeImages},
    preflight,
    prove::{Ask, prove},
    session::Session,
};

/// What has been done towards a join already.
#[derive(Default)]
pub(crate) struct Begun {
    /// How the control plane stands, if it has been waited for.
    pub seen: Option<ControlPlane>,
    /// The workers that were booted while the control plane was being made.
    pub early: Vec<String>,
    pub access: Option<Arc<ApiAccess>>,
    /// The installation of the pod network, which goes on meanwhile.
    pub network: Option<AbortOnDropHandle<Result<()>>>,
}

/// Adds workers to the cluster. `seen` is how the control plane stands, if it has been waited for already.
pub(crate) async fn grow(
    session: &mut Session<'_>,
    join: &Join,
    seen: Option<ControlPlane>,
    ask: Ask,
) -> Result<Verdict> {
    let mut plan = session.cluster.plan.clone();
    let workers = changes::join(&mut plan, join)?;
    let versions = workers.iter().map(|worker| materials::wanted_by(&plan, worker));
    let images =
        session.recorder.step("get node images", None, materials::node_images(session, &plan.node_image, versions));
    let mut images = session.context.interruptible(images).await?;
    let build_in = materials::build_in(session, &plan.node_image, &session.state.network_images, &mut images);
    session.context.interruptible(build_in).await?;
    session.cluster.plan = plan;
    session.replan(workers.iter().map(|worker| worker.name.clone()).collect());
    admit_and_prove(session, workers, &images, Begun { seen, ..Begun::default() }, ask).await
}

/// `workers` are in the plan already. Those that do not get a container are taken out of it again.
pub(crate) async fn admit_and_prove(
    session: &mut Session<'_>,
    workers: Vec<PlannedWorker>,
    images: &NodeImages,
    Begun { seen, early, access, network }: Begun,
    mut ask: Ask,
) -> Result<Verdict> {
    let admitted = session.context.interruptible(admit(session, &workers, images, seen)).await;
    let refused = workers.iter().filter(|worker| !admitted.iter().flatten().any(|one| one == *worker));
    let refused: Vec<String> = refused.map(|worker| worker.name.clone()).collect();
    session.cluster.plan.leave_out(&refused);
    let admitted = admitted?;
    for name in early.iter().filter(|name| refused.contains(name)) {
        session.cluster.remove_container(name).await?;
    }
    session.state.joining = admitted.iter().map(|worker| worker.name.clone()).collect();
    session.save()?;
    let installed = async { OptionFuture::from(network).await.map_or(Ok(()), |ended| ended?) };
    match session.context.interruptible(join_each(session, &admitted, images, (&early, access), installed)).await {
        Ok(absent) => ask.absent.extend(absent),
        Err(error) if session.state.kept => return withdraw(session).await.and(Err(error)),
        Err(error) => return Err(error),
    }
    (session.state.complete, session.state.joining) = (true, Vec::new());
    session.save()?;

    ask.workers.extend(admitted.iter().map(|worker| worker.name.clone()));
    ask.faults.retain(|fault| session.cluster.plan.node_names().contains(&fault.node));
    let verdict = if ask.workers.is_empty() { Verdict::Blocked } else { prove(session, ask).await? };
    Ok(if verdict == Verdict::Pass && admitted.len() < workers.len() { Verdict::Blocked } else { verdict })
}

async fn admit(
    session: &Session<'_>,
    workers: &[PlannedWorker],
    images: &NodeImages,
    seen: Option<ControlPlane>,
) -> Result<Vec<PlannedWorker>> {
    let (cluster, plan) = (&session.cluster, &session.cluster.plan);
    let judge = async {
        let seen = match seen {
            Some(seen) => seen,
            None if workers.iter().all(|worker| is_skipped(plan, &worker.pool, ControlPlaneIsStable)) => {
                preflight::look(cluster).await
            }
            None => {
                let look = async || Ok((preflight::look(cluster).await, ()));
                preflight::await_stable(session.recorder, plan, look).await?.0
            }
        };
        preflight::admit(session.recorder, plan, &seen, workers, |worker| Ok(images.of_worker(plan, worker)?.programs))
    };
    session.recorder.step("preflight", None, judge).await
}

/// Leaves a kept cluster as it was before a join that was cut short.
pub(crate) async fn withdraw(session: &mut Session<'_>) -> Result<()> {
    let workers = session.state.joining.clone();
    let remove = async {
        let access = session.cluster.dial().await;
        let client = access.as_ref().ok().map(|access| &access.client);
        join_all(workers.iter().map(|it| worker::remove(&session.cluster, client, it)))
            .await
            .into_iter()
            .collect::<Result<()>>()
    };
    session.recorder.step("remove the new workers", None, remove).await?;
    session.state.joining.clear();
    session.cluster.plan.leave_out(&workers);
    session.save()
}

/// Gives the workers whose join failed. That is a finding about them, not a failure of ours.
async fn join_each(
    session: &Session<'_>,
    workers: &[PlannedWorker],
    images: &NodeImages,
    (early, access): (&[String], Option<Arc<ApiAccess>>),
    installed: impl Future<Output = Result<()>>,
) -> Result<Vec<Absent>> {
    if workers.is_empty() {
        return installed.await.map(|()| Vec::new());
    }
    let access = match access {
        Some(access) => access,
        None => Arc::new(session.cluster.dial().await?),
    };
    if session.has_calico() && session.state.complete {
        // Docker hands a stopped node's address out again, and calico-node will not start on one that a Node holds.
        let running = session.cluster.running_nodes().await?;
        for name in session.cluster.plan.worker_names().iter().filter(|name| running.iter().all(|it| it.name != **name))
        {
            calico::forget_address(&access.client, name).await?;
        }
    }
    let joins = try_join_all(workers.iter().map(async |worker| {
        if !early.contains(&worker.name) {
            boot(session, worker, images).await?;
        }
        connect_up(session, worker, images).await?;
        match set_up(session, &session.cluster.engine.node(&worker.name), "first").await? {
            Some(seen) if !seen.worked() => {
                Ok(Some(Absent { failure: Some(seen), ..Absent::blocked_by(Probe::NodeReady, &worker.name) }))
            }
            _ => join(session, &access.client, worker).await,
        }
    }));
    let absent = tokio::try_join!(joins, installed)?.0.into_iter().flatten().collect();
    if session.is_routed() {
        session.recorder.step(Step::ROUTE, None, routed::install(&session.cluster, &access.client)).await?;
    }
    Ok(absent)
}

/// Gives a booted worker what it needs from the control plane's side.
async fn connect_up(session: &Session<'_>, worker: &PlannedWorker, images: &NodeImages) -> Result<()> {
    let (cluster, name, node) =
        (&session.cluster, Some(worker.name.as_str()), session.cluster.engine.node(&worker.name));
    if images.of_worker(&cluster.plan, worker)?.programs.kubelet != cluster.plan.kubernetes {
        // A failure is on record as this step's. The node may still pull the images, or the probes will say.
        let server = cluster.control_plane();
        let _ = session
            .recorder
            .step("copy the add-ons' images", name, images::share(&server, &node, images::ADD_ONS))
            .await;
    }
    if cluster.plan.topology != Topology::Flat {
        let connect = async {
            split::check_apart(cluster, &node).await?;
            split::tunnel(cluster, &node).await
        };
        session.recorder.step("connect to the gateway", name, connect).await?;
    }
    Ok(())
}

async fn join(session: &Session<'_>, client: &kube::Client, worker: &PlannedWorker) -> Result<Option<Absent>> {
    let (cluster, name) = (&session.cluster, Some(worker.name.as_str()));
    let token = session.recorder.step("get a token", name, JoinToken::issue(cluster, client, &worker.name)).await?;
    let its = faults::due(&cluster.plan, Moment::Join).filter(|fault| fault.node == worker.name);
    faults::inject(session, client, its).await?;

    let step = session.recorder.begin(Step::JOIN, name);
    let (error, token) = match token.join(cluster, client, worker).await {
        Ok(Some(FailedJoin { error, token })) => (Some(error), Some(token)),
        Ok(None) => (worker::label(&cluster.plan, client, worker).await.err(), None),
        failed => {
            session.recorder.end(step, &failed);
            return failed.map(|_| None).with_context(|| format!("joining {}", worker.name));
        }
    };
    let failure = error.as_ref().map(|error| ErrorKind::NotReady.error(explained(error)));
    session.recorder.end(step, &error.map_or(Ok(()), Err));
    Ok(failure.map(|failure| Absent { token, ..Absent::not_joined(&worker.name, failure) }))
}
