//! Boots a worker, and gives any node what it needs before it runs pods.

use anyhow::Result;
use nodeproof_model::{PlannedWorker, Step};
use nodeproof_provision::{Node, cluster::worker, docker::images, faults, network::bridge};

use crate::steps::{materials::NodeImages, session::Session};

pub(crate) async fn boot(session: &Session<'_>, worker: &PlannedWorker, images: &NodeImages) -> Result<()> {
    let (cluster, name) = (&session.cluster, Some(worker.name.as_str()));
    let boot = async {
        let node = worker::boot(cluster, &worker.name, &images.of(worker.kubernetes)?.reference).await?;
        if cluster.plan.patches_containerd {
            worker::adopt_containerd_config(cluster, &node).await?;
        }
        Ok(node)
    };
    let node = session.recorder.step(Step::BOOT, name, boot).await?;
    equip(session, &node).await
}

pub(crate) async fn equip(session: &Session<'_>, node: &Node) -> Result<()> {
    let (archives, agent) = (session.archives().files(), session.context.agent);
    let equip = async {
        confine(session, node).await?;
        tokio::try_join!(agent.install(node), images::load_files(node, &archives)).map(drop)
    };
    session.recorder.step("load images", Some(&node.name), equip).await
}

/// Keeps packets for addresses that nothing holds from leaving a node. Every boot needs it.
pub(crate) async fn confine(session: &Session<'_>, node: &Node) -> Result<()> {
    bridge::contain_services(&session.cluster, node).await?;
    if session.cluster.plan.faults.is_empty() { Ok(()) } else { faults::fence(node).await }
}
