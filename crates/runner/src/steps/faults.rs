//! Faults on purpose, as steps of a run.

use anyhow::Result;
use nodeproof_model::{Cni, Fault, Moment, Plan};
use nodeproof_provision::faults::{self, Target};

use crate::steps::session::Session;

/// The plan's faults that are caused at this moment.
pub(crate) fn due(plan: &Plan, moment: Moment) -> impl Iterator<Item = &Fault> {
    plan.faults.iter().filter(move |fault| faults::kind(fault.code).is_some_and(|kind| kind.moment == moment))
}

/// Those of the whole cluster first: they restart things, and wait for nodes that still work.
fn targets<'a>(session: &Session, client: &kube::Client, faults: impl Iterator<Item = &'a Fault>) -> Vec<Target> {
    let (cluster, cni) = (&session.cluster, session.recorder.environment().cni.unwrap_or(Cni::Calico));
    let target = |Fault { code, node }: &Fault| {
        let (node, agent) = (cluster.engine.node(node), session.context.agent);
        Target { code: *code, node, cluster: cluster.clone(), client: client.clone(), agent, cni }
    };
    let mut targets: Vec<Target> = faults.map(target).collect();
    targets.sort_by_key(|target| faults::kind(target.code).is_some_and(|kind| !kind.is_cluster_wide));
    targets
}

pub(crate) async fn inject(
    session: &Session<'_>,
    client: &kube::Client,
    faults: impl Iterator<Item = &Fault>,
) -> Result<()> {
    for at in targets(session, client, faults) {
        session.recorder.step(&format!("cause {}", at.code), Some(&at.node.name), faults::inject(&at)).await?;
    }
    Ok(())
}

/// Tries every one, even after a failure or an interrupt.
pub(crate) async fn undo(session: &Session<'_>, faults: &[Fault]) -> Result<()> {
    if faults.is_empty() {
        return Ok(());
    }
    let (access, mut outcome) = (session.cluster.dial().await?, Ok(()));
    for at in targets(session, &access.client, faults.iter()).iter().rev() {
        // Stored runs and JUnit reports have the step under this name.
        let name = format!("mend {}", at.code);
        outcome = outcome.and(session.recorder.step(&name, Some(&at.node.name), faults::undo(at)).await);
    }
    outcome
}
