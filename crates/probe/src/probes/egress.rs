//! A pod connects to something outside the cluster.

use nodeproof_agent::Task;
use nodeproof_model::Endpoint;

use crate::{declaration::*, skip};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Egress,
    proves: "a pod connects to a target outside the cluster",
    needs: &[Probe::Scheduler],
    layer: 119,
    advice: "Look at the masquerading of traffic that leaves the node, and at the firewalls on its way.",
    paths: &[(
        &[Path::Outside],
        "TCP to each `--egress` target. With none, a cluster of our own has a container that is no node, and on any \
             other it is skipped",
    )],
    applies: |cluster| match cluster.options.probing.egress.is_empty() {
        true => Err(skip("nothing leaves the cluster unless you name a target with --egress")),
        false => Ok(()),
    },
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let dial = |Endpoint { host, port }| Check::new(Path::Outside, Task::Dial { host, port });
    let checks = namespace.options.probing.egress.iter().cloned().map(dial);
    node.run(namespace, checks.map(|check| check.sampled(namespace.options.light_sampling())).collect()).await
}
