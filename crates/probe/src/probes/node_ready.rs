//! The node has registered, and reports Ready.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use nodeproof_model::ErrorKind;

use crate::{Options, declaration::*, nodes, poll::Unmet};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::NodeReady,
    proves: "the node has joined and reports Ready",
    layer: 10,
    advice: "Look at the output of the join, the kubelet's journal, and the node's DaemonSet pods.",
    paths: &[(&[Path::NodeCondition, Path::Join], "The worker has joined and is Ready")],
    on_control_plane: true,
    run: Run::OnNodes(|cluster| cluster.members.iter().map(|(name, _)| Box::pin(probe(cluster, name)) as _).collect()),
    ..USUAL
};

async fn probe(cluster: &Cluster, name: &str) -> Seen {
    let Cluster { nodes: all, options, .. } = cluster;
    let polled = all.until(cluster.time_left(), "reading the node", || async {
        let node = all.get(name).await?.and_then(|mut found| found.pop());
        let node = node.ok_or_else(|| ErrorKind::NotFound.error("the node has not registered"))?;
        nodes::is_ready(&node).map_err(|error| match !options.promised && is_lost(&node, options) {
            true => Unmet::Final(error),
            false => options.ruled_out.settle(name, error),
        })
    });
    Ok(vec![polled.await?.observe(Path::NodeCondition, name, |()| "Ready".to_owned())])
}

/// Whether its kubelet has fallen silent, or it has had all the time that it would be given.
fn is_lost(node: &Node, options: &Options) -> bool {
    nodes::condition(node, "Ready").is_some_and(|ready| {
        let age = ready.last_transition_time.as_ref().map(|time| Timestamp::now().duration_since(time.0));
        let age = age.and_then(|age| Duration::try_from(age).ok());
        ready.status == "Unknown" || age.is_some_and(|age| age > options.deadlines.prerequisites)
    })
}
