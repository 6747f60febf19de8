//! A container may open files and start threads as ordinary servers do, and gets the memory limit that it asks for.

use nodeproof_agent::{MEMORY_VARIABLE, Task};
use nodeproof_model::ErrorKind;
use serde_json::json;

use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Limits,
    proves: "a container may open 4096 files and start 512 threads, and gets the memory limit that it asks for",
    needs: &[Probe::Kubelet],
    layer: 124,
    advice: "Look at the limits of the runtime's unit, the kubelet's `podPidsLimit`, and the node's cgroups.",
    paths: &[
        (&[Path::OpenFiles], "The soft limit is at least 1024 and the hard one 4096, the kernel's own defaults"),
        (&[Path::Threads], "512 threads start"),
        (&[Path::MemoryLimit], "The container's cgroup has its `limits.memory`. Left out where it sees no cgroup"),
    ],
    prepare: Some(|_, _| {
        let limit =
            json!({ "name": MEMORY_VARIABLE, "valueFrom": { "resourceFieldRef": { "resource": "limits.memory" } } });
        Extras::of_container(json!({ "env": [limit] }))
    }),
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let checks = vec![
        Check::new(Path::OpenFiles, Task::OpenFiles { least_soft: 1024, least_hard: 4096 }),
        Check::new(Path::Threads, Task::Threads { least: 512 }),
        Check::new(Path::MemoryLimit, Task::MemoryLimit),
    ];
    let mut seen = node.run_in(&node.client, namespace, checks).await?;
    seen.retain(|seen| !seen.failed_with(ErrorKind::NotFound));
    Ok(seen)
}
