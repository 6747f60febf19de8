//! Awaits what the cluster has to report before a probe is worth trying. Only reads.

use futures::{
    FutureExt,
    future::{BoxFuture, OptionFuture, join_all, pending, select},
};
use nodeproof_model::Probe;

use crate::{
    declaration::{Declaration, Run},
    evidence,
    findings::Findings,
    new_calico::NewCalico,
    probes,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// What pods need of their node.
    Nodes,
    /// What no pod needs to start, and so may be awaited while they do.
    Services,
    /// What pods need of the cluster. Last, so that a class that is being installed has had the time that the rest took.
    Cluster,
}

fn stage(declared: &Declaration) -> Stage {
    let mut with_pods = probes::ALL.iter().filter(|other| matches!(other.run, Run::SetUp | Run::OwnPod(_)));
    match with_pods.any(|other| other.probe.needs().contains(&declared.probe)) {
        true if declared.is_cluster_wide() => Stage::Cluster,
        true => Stage::Nodes,
        false => Stage::Services,
    }
}

/// Awaits those that have no finding yet.
pub(crate) async fn await_stage(findings: &Findings, wanted: Stage) {
    await_unless(findings, wanted, |_, _| pending().boxed()).await;
}

/// Awaits [`Stage::Nodes`], but leaves `cni-ready` for later on a node whose CNI can already set pods up.
pub(crate) async fn await_nodes_briefly(findings: &Findings) {
    let calico = &NewCalico::of(&findings.cluster);
    await_unless(findings, Stage::Nodes, |probe, node| match calico {
        Some(calico) if probe == Probe::CniReady => calico.sets_pods_up_on(node).boxed(),
        _ => pending().boxed(),
    })
    .await;
}

/// Each node awaits its own one after the other, beside those of the other nodes and the cluster.
///
/// A wait on a node is given up, with no finding, if `can_go_on` ends first.
async fn await_unless<'a>(
    findings: &'a Findings,
    wanted: Stage,
    can_go_on: impl Fn(Probe, &'a str) -> BoxFuture<'a, ()>,
) {
    let (cluster, client) = (&*findings.cluster, &findings.cluster.client);
    let (mut once, mut on_nodes) = (Vec::new(), Vec::from_iter(cluster.members.iter().map(|_| Vec::new())));
    for declared in probes::ALL.iter().filter(|it| stage(it) == wanted && cluster.options.wants(it.probe)) {
        match declared.run {
            Run::Once(work, label) => once.push(findings.attempt_once(declared, work(cluster), async move {
                let pods = label.map(|label| evidence::selected_pods(client, "kube-system", label));
                OptionFuture::from(pods).await.unwrap_or_default()
            })),
            Run::OnNodes(work) => {
                for ((queue, (name, role)), work) in on_nodes.iter_mut().zip(&cluster.members).zip(work(cluster)) {
                    let attempt =
                        findings.attempt(declared, (name, *role), work, evidence::unready_daemons(client, name));
                    queue.push(select(attempt.boxed(), can_go_on(declared.probe, name)));
                }
            }
            _ => {}
        }
    }
    let mut queues = Vec::new();
    for queue in on_nodes {
        queues.push(async {
            for attempt in queue {
                attempt.await;
            }
        });
    }
    tokio::join!(join_all(once), join_all(queues));
}
