//! Faults on purpose, as steps of a run.

use anyhow::Result;
use nodeproof_model::{Cni, Fault};
use nodeproof_provision::{Cluster, faults::Saboteur};

use crate::{Context, recorder::Recorder};

fn saboteur<'a>(
    context: &Context,
    recorder: &Recorder,
    cluster: &'a Cluster,
    client: &'a kube::Client,
) -> Saboteur<'a> {
    Saboteur { cluster, client, agent: context.agent, cni: recorder.environment().cni.unwrap_or(Cni::Calico) }
}

pub(crate) async fn inject(
    context: &Context,
    recorder: &Recorder,
    cluster: &Cluster,
    client: &kube::Client,
    faults: impl Iterator<Item = &Fault>,
) -> Result<()> {
    let saboteur = saboteur(context, recorder, cluster, client);
    // Those of the whole cluster first: they restart things, and wait for nodes that still work.
    let mut faults: Vec<&Fault> = faults.collect();
    faults.sort_by_key(|fault| !fault.code.is_cluster_wide());
    for fault in faults {
        recorder.step(&format!("cause {}", fault.code), Some(&fault.node), saboteur.inject(fault)).await?;
    }
    Ok(())
}

/// Tries every one, even after a failure or an interrupt.
pub(crate) async fn mend(
    context: &Context,
    recorder: &Recorder,
    cluster: &Cluster,
    client: &kube::Client,
    faults: &[Fault],
) -> Result<()> {
    let (saboteur, mut outcome) = (saboteur(context, recorder, cluster, client), Ok(()));
    let mut faults: Vec<&Fault> = faults.iter().collect();
    faults.sort_by_key(|fault| fault.code.is_cluster_wide());
    for fault in faults {
        outcome =
            outcome.and(recorder.step(&format!("mend {}", fault.code), Some(&fault.node), saboteur.mend(fault)).await);
    }
    outcome
}
