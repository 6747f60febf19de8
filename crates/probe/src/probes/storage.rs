//! One container writes to a claim of the default StorageClass, and the next reads it back.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use nodeproof_agent::{Request, Task};
use nodeproof_model::{ErrorKind, Path};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Seen,
    channel::{Check, encode},
    harness,
    lab::{Lab, Station},
    pods,
    poll::until,
};

const WRITER: &str = "writer";
const MOUNT: &str = "/volume";

/// The name of both the claim and the pod.
pub(crate) fn name(station: &Station) -> String {
    format!("{}-storage", station.client.name)
}

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station) -> Seen {
    let (name, node, start, limit) = (name(station), &station.node.name, Instant::now(), lab.options.deadlines.storage);
    let (path, content) = (format!("{MOUNT}/proof"), lab.identity(&name));
    let write = Task::Write { path: path.clone(), content: content.clone() };
    let read = Task::Read { path, content };

    // Naming no class is how a claim asks for the default one.
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    lab.create::<PersistentVolumeClaim>(json!({ "metadata": { "name": name }, "spec": spec })).await?;
    let container = |container: &str, task: &Task| {
        let request = encode(&Request { deadline_ms: 0, tasks: vec![task.clone()] });
        let mut container = lab.container(container, &name, &["once", &request]);
        container["volumeMounts"] = json!([{ "name": "volume", "mountPath": MOUNT }]);
        container
    };
    let mut pod = pods::pod(&name, node, &lab.options.tolerate, vec![container(pods::AGENT, &read)]);
    pod["spec"]["initContainers"] = json!([container(WRITER, &write)]);
    pod["spec"]["volumes"] = json!([{ "name": "volume", "persistentVolumeClaim": { "claimName": name } }]);
    lab.create::<Pod>(pod).await?;

    let claims = lab.api::<PersistentVolumeClaim>();
    let bound = until(limit, "reading the claim", || async {
        let claim = claims.get(&name).await?;
        match claim.status.and_then(|status| status.phase).as_deref() {
            Some("Bound") => Ok(claim.spec.and_then(|spec| spec.volume_name).unwrap_or_default()),
            phase => Err(ErrorKind::NotReady.error(format!("the claim is {}", phase.unwrap_or("Pending"))).into()),
        }
    });
    let bound = bound.await?;
    let mut seen = vec![bound.observe(Path::Claim, &name, |volume| format!("bound to {volume}"))];
    if bound.end.is_err() {
        return Ok(seen);
    }
    let finished = lab.await_success(&name, limit.saturating_sub(start.elapsed())).await?;
    seen.push(finished.observe(Path::PodStart, &name, |_| "ran with the volume mounted".to_owned()));
    let Ok(pod) = finished.end else { return Ok(seen) };

    for (container, check) in
        [(WRITER, Check::new(Path::Write, write)), (pods::AGENT, Check::new(Path::ReadBack, read))]
    {
        let doing = "reading the storage pod's reply";
        let result = pods::reply(&pod, container).map_err(|error| harness(doing, error))?.results.pop();
        seen.push(check.observe(node, result.ok_or_else(|| harness(doing, "it is empty"))?));
    }
    Ok(seen)
}
