//! One container writes to a claim of the default StorageClass, and the next reads it back.

use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use nodeproof_agent::{Request, Task};
use nodeproof_model::{ErrorKind, Observation, Path};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Seen,
    channel::{Check, encode},
    harness,
    lab::Lab,
    pods,
    poll::{Unmet, has_code, read, request},
    skip,
};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
const WRITER: &str = "writer";
const MOUNT: &str = "/volume";
/// The containers are started in order, and the reader gives the writer this long to have got there.
const HEAD_START_MS: u64 = 5000;

/// Where a claim would get its volume.
pub(crate) struct Supply {
    class: StorageClass,
    /// The class's free volumes, as far as they are known. With `None`, a claim is simply tried.
    stock: Option<Vec<PersistentVolume>>,
}

impl Supply {
    pub async fn of(client: &Client, class: StorageClass, promised: bool) -> Seen<Supply> {
        let is_free = |volume: &PersistentVolume| {
            let spec = volume.spec.as_ref();
            spec.is_some_and(|spec| spec.claim_ref.is_none() && spec.storage_class_name == class.metadata.name)
        };
        let (api, all) = (Api::<PersistentVolume>::all(client.clone()), ListParams::default());
        let list = || async {
            match api.list(&all).await {
                Err(error) if has_code(&error, 403) => Ok((class.provisioner != NO_PROVISIONER).then(Vec::new)),
                listed => listed.map(|volumes| Some(volumes.into_iter().filter(is_free).collect())),
            }
        };
        let stock = if promised { None } else { read("listing volumes", list).await? };
        Ok(Supply { class, stock })
    }

    pub fn observe(&self) -> Observation {
        Observation::new(
            Path::DefaultClass,
            self.class.name_any(),
            Ok(format!("provisioner {}", self.class.provisioner)),
        )
    }

    /// Whether a claim gets its volume before the pod has a node.
    fn binds_at_once(&self) -> bool {
        self.class.volume_binding_mode.as_deref() != Some("WaitForFirstConsumer")
    }

    /// Skips a node on which a claim could get no volume, or only one that it would use up.
    fn serves(&self, node: &Node) -> Seen<()> {
        let class = self.class.name_any();
        let Some(stock) = &self.stock else { return Ok(()) };
        let mut usable = stock.iter().filter(|volume| fits(volume, node)).peekable();
        if self.class.provisioner != NO_PROVISIONER {
            // Kubernetes binds a volume that exists before it has one made.
            return match stock.iter().find(|volume| self.binds_at_once() || fits(volume, node)) {
                Some(volume) => Err(skip(format!("a claim of class {class} would take volume {}", volume.name_any()))),
                None if self.class.reclaim_policy.as_deref() == Some("Retain") => {
                    Err(skip(format!("class {class} would retain the probe's volume")))
                }
                None => Ok(()),
            };
        }
        if usable.peek().is_none() {
            return Err(skip(format!("class {class} has no provisioner, and no free volume for this node")));
        }
        let is_recycled = |volume: &PersistentVolume| {
            volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) != Some("Retain")
        };
        let spoils = || skip(format!("class {class} has no provisioner, and a claim would use up one of its volumes"));
        usable.all(is_recycled).then_some(()).ok_or_else(spoils)
    }
}

fn fits(volume: &PersistentVolume, node: &Node) -> bool {
    let required = volume.spec.as_ref().and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|required| {
        required.node_selector_terms.iter().any(|term| {
            term.match_expressions.iter().flatten().filter(|one| one.operator == "In").all(|one| {
                node.labels().get(&one.key).is_some_and(|value| one.values.iter().flatten().any(|it| it == value))
            })
        })
    })
}

/// The name of both the claim and the pod.
pub(crate) fn name(index: usize) -> String {
    format!("storage-{index}")
}

pub(crate) async fn probe(lab: &Lab<'_>, supply: &Supply, name: &str, node: &Node) -> Seen {
    supply.serves(node)?;
    let (node, start, limit) = (&node.name_any(), Instant::now(), lab.options.deadlines.storage);
    let (path, content) = (format!("{MOUNT}/proof"), lab.identity(name));
    let write = Task::Write { path: path.clone(), content: content.clone() };
    let read = Task::Read { path, content };

    // Naming no class is how a claim asks for the default one.
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } });
    lab.create::<PersistentVolumeClaim>(json!({ "metadata": { "name": name }, "spec": spec })).await?;
    let container = |container: &str, task: &Task, deadline_ms| {
        let request = encode(&Request { deadline_ms, tasks: vec![task.clone()] });
        let mut container = lab.container(container, name, &["once", &request]);
        container["volumeMounts"] = json!([{ "name": "volume", "mountPath": MOUNT }]);
        container
    };
    let containers = vec![container(WRITER, &write, 0), container(pods::AGENT, &read, HEAD_START_MS)];
    let mut pod = pods::without_token(pods::pod(name, node, &lab.options.tolerate, containers));
    pod["spec"]["volumes"] = json!([{ "name": "volume", "persistentVolumeClaim": { "claimName": name } }]);
    lab.create::<Pod>(pod).await?;

    let claims = lab.claims();
    let bound = claims.until(limit, "reading the claim", || async {
        let gone = || Unmet::Untold { message: "someone else deleted it".to_owned(), lasting: true };
        let claim = claims.created(name).await?.ok_or_else(gone)?;
        match claim.status.as_ref().and_then(|status| status.phase.as_deref()) {
            Some("Bound") => Ok(claim.spec.as_ref().and_then(|spec| spec.volume_name.clone()).unwrap_or_default()),
            phase => Err(ErrorKind::NotReady.error(format!("the claim is {}", phase.unwrap_or("Pending"))).into()),
        }
    });
    let bound = bound.await?;
    let mut seen = vec![bound.observe(Path::Claim, name, |volume| format!("bound to {volume}"))];
    if bound.end.is_err() {
        return lab.had_room_for(name).map(|()| seen);
    }
    let finished = lab.await_pod(name, limit.saturating_sub(start.elapsed()), |pod| async move {
        if supply.binds_at_once() && pods::is_kept_from_its_volume(&pod) {
            return Ok(None);
        }
        pods::has_succeeded(&pod).map(|()| Some(pod))
    });
    let finished = tokio::select! {
        finished = finished => finished?,
        never = nudge(lab, name) => match never {},
    };
    seen.push(finished.observe(Path::PodStart, name, |_| "ran with the volume mounted".to_owned()));
    let Ok(pod) = finished.end else { return lab.had_room_for(name).map(|()| seen) };
    let pod =
        pod.ok_or_else(|| skip("the default class binds at once, and made the volume out of this node's reach"))?;

    for (container, check) in
        [(WRITER, Check::new(Path::Write, write)), (pods::AGENT, Check::new(Path::ReadBack, read))]
    {
        let doing = "reading the storage pod's reply";
        let result = pods::reply(&pod, container).map_err(|error| harness(doing, error))?.results.pop();
        seen.push(check.observe(node, result.ok_or_else(|| harness(doing, "it is empty"))?));
    }
    Ok(seen)
}

/// A kubelet that hears of the pod before the API server's node authorizer does is refused the claim, and then rests
/// for ten seconds or more. A change to the pod has it try again at once. That takes a right that only a cluster's maker has.
async fn nudge(lab: &Lab<'_>, name: &str) -> std::convert::Infallible {
    for count in (1..=3).filter(|_| lab.options.promised) {
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { "nodeproof/nudges": count.to_string() } } }));
        let _ = request("changing a pod", lab.api::<Pod>().patch(name, &PatchParams::default(), &patch)).await;
    }
    std::future::pending().await
}

/// Gives the volume back early, so that a large cluster never has one on every node. Cleanup would get it anyway.
pub(crate) async fn give_back(lab: &Lab<'_>, name: &str) {
    let at_once = DeleteParams::background().grace_period(0);
    let _ = request("deleting a pod", lab.api::<Pod>().delete(name, &at_once)).await;
    let _ = request("deleting a claim", lab.api::<PersistentVolumeClaim>().delete(name, &at_once)).await;
}

#[cfg(test)]
mod tests {
    use nodeproof_model::Outcome;

    use super::*;

    /// Each volume of the stock is given by its node and its reclaim policy.
    fn reason(provisioner: &str, policy: &str, stock: &[(&str, &str)]) -> String {
        let volume = |&(node, policy): &(&str, &str)| {
            let on = json!([{ "matchExpressions": [{ "key": "host", "operator": "In", "values": [node] }] }]);
            let affinity = json!({ "required": { "nodeSelectorTerms": on } });
            let spec = json!({ "persistentVolumeReclaimPolicy": policy, "nodeAffinity": affinity });
            serde_json::from_value(json!({ "spec": spec })).unwrap()
        };
        let class = json!({ "metadata": { "name": "c" }, "provisioner": provisioner, "reclaimPolicy": policy });
        let class = serde_json::from_value(class).unwrap();
        let node = serde_json::from_value(json!({ "metadata": { "labels": { "host": "a" } } })).unwrap();
        match (Supply { class, stock: Some(stock.iter().map(volume).collect()) }).serves(&node) {
            Err(Outcome::Skipped { reason }) => reason,
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_claim_is_made_only_where_it_can_bind_and_leaves_nothing() {
        let (disks, none) = ("disks.test", NO_PROVISIONER);
        assert_eq!(reason(disks, "Delete", &[]), "Ok(())");
        assert!(reason(disks, "Retain", &[]).contains("would retain"));
        assert!(reason(disks, "Delete", &[("b", "Delete")]).contains("would take volume"));
        assert_eq!(reason(none, "Delete", &[("a", "Delete"), ("b", "Retain")]), "Ok(())");
        assert!(reason(none, "Delete", &[("b", "Delete")]).contains("no free volume"));
        assert!(reason(none, "Delete", &[("a", "Delete"), ("a", "Retain")]).contains("would use up"));
    }
}
