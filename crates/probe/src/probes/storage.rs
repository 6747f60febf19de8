//! A container writes to a claim, and reads it back through a second mount.

use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Node, PersistentVolumeClaim, Pod};
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use nodeproof_agent::{Request, Task};
use nodeproof_model::{ErrorKind, Probing};
use serde_json::json;
use tokio::time::Instant;

use super::deletion;
use crate::{
    csi,
    declaration::*,
    evidence, harness,
    one_shot::encode,
    pods,
    poll::{Polled, Unmet, request},
    skip,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Storage,
    proves: "a pod writes to a claim and reads it back",
    needs: &[Probe::StorageClass, Probe::Scheduler],
    layer: 120,
    advice: "Look at the events of the pod and its claim, and at the kubelet's journal.",
    paths: &[(
        &[Path::Claim, Path::PodStart, Path::Write, Path::ReadBack],
        "A container writes and syncs a file on a claim, and reads it through a second mount of that. On a \
             throwaway cluster the default class is asked for the volume at once, and elsewhere by the scheduler",
    )],
    permissions: &[
        (&["list"], "storage.k8s.io", "storageclasses", Scope::Cluster),
        (&["list"], "", "persistentvolumes", Scope::Cluster),
        (&["create", "list", "watch", "delete"], "", "persistentvolumeclaims", Scope::Own),
    ],
    applies: |cluster| cluster.supply().map(drop),
    run: Run::OwnPod(|namespace, index, node| Box::pin(probe(namespace, index, node))),
    ..USUAL
};

/// To write in, and to read from. They show the same files only if the volume is mounted at both.
const MOUNTS: [&str; 2] = ["/volume", "/volume-again"];
/// The annotation by which a provisioner learns where a claim's volume is to be.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// For the reply of a pod that was deleted as it started.
const ONCE_DELETED: Duration = Duration::from_secs(12);

/// The claim has the pod's name. The reply comes as the container ends, which the `deletion` probe brings about if it is due.
async fn probe(namespace: &ProbeNamespace, index: usize, node: &Node) -> Seen {
    let (supply, name) = (namespace.cluster.supply()?, &*namespace.own_pod(PROBE.probe, index));
    supply.serves(node)?;
    if let Some((set, taint)) =
        supply.provisioner().and_then(|it| csi::kept_off(&namespace.cluster.daemons.csi, it, node))
    {
        return Err(skip(format!("the CSI plugin {set} cannot run here until it tolerates the taint {taint}")));
    }
    let (node, start, limit) = (&node.name_any(), Instant::now(), namespace.options.deadlines.storage);
    let ([written, path], content) = (MOUNTS.map(|mount| format!("{mount}/proof")), namespace.identity(name));
    let write = Task::Write { path: written, content: content.clone() };
    let read = Task::Read { path, content };

    // Naming no class is how a claim asks for the default one.
    let Probing { storage_class, storage_size, .. } = &namespace.options.probing;
    // Some provisioners make nothing smaller. Of volumes that exist, any will do.
    let size = storage_size.as_deref().unwrap_or(if supply.provisioner().is_some() { "1Gi" } else { "1Mi" });
    let resources = json!({ "requests": { "storage": size } });
    let spec = json!({ "storageClassName": storage_class, "accessModes": ["ReadWriteOnce"], "resources": resources });
    // A scheduler that has asked for a volume looks for it only a second later. Our own provisioners can be asked at once.
    let is_asked_for = namespace.options.promised
        && storage_class.is_none()
        && supply.provisioner().is_some()
        && !supply.binds_at_once();
    let metadata = json!({ "name": name, "annotations": is_asked_for.then(|| json!({ SELECTED_NODE: node })) });
    namespace.create::<PersistentVolumeClaim>(json!({ "metadata": metadata, "spec": spec })).await?;
    let tasks = encode(&Request { deadline_ms: 0, tasks: vec![write.clone(), read.clone()] });
    let start_pod = |pod: &str, mode| {
        let mut container = namespace.container(pods::AGENT, name, &[mode, &tasks]);
        container["volumeMounts"] = json!(MOUNTS.map(|mount| json!({ "name": "volume", "mountPath": mount })));
        let mut pod = pods::without_token(pods::pod(pod, node, &namespace.options.tolerate, vec![container]));
        pod["spec"]["volumes"] = json!([{ "name": "volume", "persistentVolumeClaim": { "claimName": name } }]);
        namespace.create_pod(pod)
    };
    let is_to_be_deleted = deletion::is_due(&namespace.options);
    let mode = if is_to_be_deleted { "linger" } else { "once" };
    if !is_asked_for {
        start_pod(name, mode).await?;
    }

    let claims = namespace.claims();
    let await_claim = |limit| {
        claims.until(limit, "reading the claim", || async {
            namespace.cluster.notices.awaits(node, "a claim to be bound");
            let gone = || Unmet::Untold { message: "someone else deleted it".to_owned(), lasting: true };
            let claim = claims.created(name).await?.ok_or_else(gone)?;
            match claim.status.as_ref().and_then(|status| status.phase.as_deref()) {
                Some("Bound") => Ok(claim.spec.as_ref().and_then(|spec| spec.volume_name.clone()).unwrap_or_default()),
                phase => Err(ErrorKind::NotReady.error(format!("the claim is {}", phase.unwrap_or("Pending"))).into()),
            }
        })
    };
    let mut bound = namespace.wait_from(Instant::now(), limit, await_claim).await?;
    if let Err(error) = &mut bound.end {
        let events = evidence::events_of(&namespace.api(), name).await;
        let last = |reason| events.iter().rfind(|event| event.reason.as_deref() == Some(reason))?.message.as_deref();
        match (last("ProvisioningFailed").or(last("Provisioning")), last("ExternalProvisioning")) {
            (Some(words), _) => error.message += &format!(": {words:.400}"),
            // The volume was asked for, and its provisioner has said nothing.
            (None, Some(words)) => {
                *error = ErrorKind::NotFound.error(format!("no provisioner has taken the claim on: {words:.400}"))
            }
            (None, None) => {}
        }
    }
    let mut seen = vec![bound.observe(Path::Claim, name, |volume| format!("bound to {volume}"))];
    if bound.end.is_err() {
        return namespace.had_room_for(name).map(|()| seen);
    }
    if is_asked_for {
        start_pod(name, mode).await?;
    }
    let finish = async |pod: &str, limit| {
        let has_read = |pod: Arc<Pod>| match supply.binds_at_once() && pods::is_kept_from_its_volume(&pod) {
            true => Ok(None),
            false => pods::reply(&pod, pods::AGENT).map(|_| Some(pod.clone())).map_err(|_| pods::unmet(&pod)),
        };
        namespace.await_pod(pod, limit, |pod| ready(has_read(pod))).await
    };
    let is_cut_short = async {
        if !is_to_be_deleted {
            return std::future::pending().await;
        }
        if deletion::stop_once_started(namespace, name).await.is_ok() {
            tokio::time::sleep(ONCE_DELETED).await;
        }
    };
    let first = tokio::select! {
        finished = namespace.wait_from(start, limit, |left| finish(name, left)) => Some(finished),
        never = nudge(namespace, name) => match never {},
        () = is_cut_short => None,
    };
    let has_replied = |first: &Seen<Polled<_>>| first.as_ref().is_ok_and(|first| first.end.is_ok());
    let (finished, last) = match first.filter(|first| has_replied(first) || namespace.stopped_at(name).is_none()) {
        Some(finished) => (finished?, name.to_owned()),
        // Our own deletion may have kept it from its work, or its reply from us. That says nothing of the volume, nor of
        // deleting a running pod.
        None => {
            let another = format!("{name}-again");
            namespace.forget_stop(name);
            start_pod(&another, "once").await?;
            (finish(&another, limit).await?, another)
        }
    };
    seen.push(finished.observe(Path::PodStart, name, |_| "ran with the volume mounted".to_owned()));
    let Ok(pod) = finished.end else { return namespace.had_room_for(name).map(|()| seen) };
    let pod =
        pod.ok_or_else(|| skip("the default class binds at once, and made the volume out of this node's reach"))?;

    let results = pods::reply(&pod, pods::AGENT).ok().and_then(|reply| <[_; 2]>::try_from(reply.results).ok());
    let [wrote, read_back] = results.ok_or_else(|| harness("reading the storage pod's reply", "it is incomplete"))?;
    seen.extend([write.observe(Path::Write, node, wrote), read.observe(Path::ReadBack, node, read_back)]);
    // The volume goes back early, so that a large cluster never has one on every node. Cleanup would get it anyway.
    if !namespace.options.is_small() && seen.iter().all(|one| one.worked()) {
        let at_once = DeleteParams::background().grace_period(0);
        if namespace.stopped_at(&last).is_none() {
            let _ = request("deleting a pod", namespace.api::<Pod>().delete(&last, &at_once)).await;
        }
        let _ = request("deleting a claim", namespace.api::<PersistentVolumeClaim>().delete(name, &at_once)).await;
    }
    Ok(seen)
}

/// A kubelet that hears of the pod before the API server's node authorizer does is refused the claim, and then rests
/// for ten seconds or more. A change to the pod has it try again at once. That takes a right that only a cluster's maker has.
async fn nudge(namespace: &ProbeNamespace, name: &str) -> std::convert::Infallible {
    for count in (1..=3).filter(|_| namespace.options.promised) {
        tokio::time::sleep(Duration::from_secs(3)).await;
        if namespace.stopped_at(name).is_some() {
            break;
        }
        let patch = Patch::Merge(json!({ "metadata": { "annotations": { "nodeproof/nudges": count.to_string() } } }));
        let _ = request("changing a pod", namespace.api::<Pod>().patch(name, &PatchParams::default(), &patch)).await;
    }
    std::future::pending().await
}
