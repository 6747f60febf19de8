//! `check`: prove the workers of a kept cluster again.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use nodeproof_model::{Command, ErrorKind, Fault, Plan, Probe, Run, Verdict};
use nodeproof_provision::{ApiAccess, Cluster, taints};

use crate::{
    Context, Error,
    clusters::{self, Opened},
    proof::{Absent, Proof},
    recorder::Recorder,
    sabotage,
};

pub struct Check {
    pub cluster: String,
    /// In full or short. Empty for every worker.
    pub nodes: Vec<String>,
    pub only: Vec<Probe>,
    pub resolve: Vec<String>,
    /// As `CODE` or `CODE@NODE`. They are caused for this run, and mended after it.
    pub faults: Vec<String>,
}

pub async fn check(context: &Context, request: Check) -> Result<Run, Error> {
    let (state, _claim) = clusters::claim(&context.home, &request.cluster)?;
    let plan = &state.plan;
    if !(state.kept && state.complete) {
        let name = &plan.cluster;
        return Err(Error::Usage(format!(
            "the run that made {name} did not finish it; remove it with `down --cluster {name}`"
        )));
    }
    let chosen =
        request.nodes.iter().map(|node| nodeproof_plan::worker_name(plan, node)).collect::<Result<Vec<_>, _>>()?;
    let mut workers = plan.worker_names();
    workers.retain(|worker| chosen.is_empty() || chosen.contains(worker));

    let faults = nodeproof_plan::faults_for_kept(plan, state.environment.cni, &request.faults)?;
    let recorded = Plan { faults: [plan.faults.as_slice(), &faults].concat(), ..plan.clone() };

    let recorder = Recorder::start(context, Command::Check, &recorded, &workers, &request.only)?;
    recorder.learn(|environment| *environment = state.environment.clone());
    recorder.learn_origin().await;
    let outcome = async {
        let opened = recorder.step("reach the engine", None, Opened::of(&context.home, &state)).await?;
        let verdict = prove(context, &recorder, &opened.cluster, &workers, &request, &faults).await;
        opened.close().await.and(verdict)
    };
    let outcome = outcome.await;
    Ok(recorder.finish(outcome, true, context.reports))
}

async fn prove(
    context: &Context,
    recorder: &Recorder,
    cluster: &Cluster,
    workers: &[String],
    request: &Check,
    faults: &[Fault],
) -> Result<Verdict> {
    let connect = recorder.step("connect", None, connect(context, cluster, workers));
    let (access, absent, peers) = context.interruptible(connect).await?;
    let Check { only, resolve, .. } = request;
    let client = &access.client;
    let proof =
        Proof { context, recorder, cluster, client, workers, absent: &absent, peers: &peers, only, resolve, faults };
    let verdict = proof.run().await;
    sabotage::mend(context, recorder, cluster, client, faults).await.and(verdict)
}

/// Gives the workers that have stopped, and the other workers that can serve as peers.
async fn connect(
    context: &Context,
    cluster: &Cluster,
    workers: &[String],
) -> Result<(ApiAccess, Vec<Absent>, Vec<String>)> {
    let control_plane = cluster.control_plane();
    ensure!(control_plane.is_running().await?, "the container {} is not running", control_plane.name);
    // This nodeproof may be newer than the one that made the cluster.
    context.agent.install(&control_plane).await?;
    let access = cluster.dial().await?;

    let (mut absent, mut peers, mut running) = (Vec::new(), Vec::new(), Vec::new());
    for name in cluster.plan.worker_names() {
        let node = cluster.engine.node(&name);
        match (workers.contains(&name), node.is_running().await?) {
            (true, true) => running.push(node),
            (true, false) => absent.push(Absent {
                node: name,
                error: ErrorKind::NotReady.error("its container is not running"),
                token: None,
            }),
            (false, true) if taints::is_released(&access.client, &name).await? => {
                peers.push(name);
                running.push(node);
            }
            (false, _) => {}
        }
    }
    try_join_all(running.iter().map(|node| context.agent.install(node))).await?;
    Ok((access, absent, peers))
}
