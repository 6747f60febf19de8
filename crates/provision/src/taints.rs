//! The control plane's taint, and the workers' quarantine.

use anyhow::Result;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use nodeproof_host::retry;
use nodeproof_model::{CONTROL_PLANE_ROLE, QUARANTINE_TAINT};
use serde_json::json;

use crate::BRIEF;

/// Puts back the taint that kind removes from a control plane with no workers of kind's own.
pub async fn restore_control_plane(client: &Client, node: &str) -> Result<()> {
    set(client, node, CONTROL_PLANE_ROLE, true).await.map(drop)
}

/// Takes the taints with this key off a node, whatever their effect. Gives whether it had any.
pub async fn release(client: &Client, node: &str, key: &str) -> Result<bool> {
    set(client, node, key, false).await
}

/// Whether a worker has registered and is out of quarantine.
pub async fn is_released(client: &Client, name: &str) -> Result<bool> {
    let api = Api::<Node>::all(client.clone());
    let node = retry(BRIEF, &format!("reading {name}"), || async { Ok(api.get_opt(name).await?) }).await?;
    let taints = node.map(|node| node.spec.and_then(|spec| spec.taints).unwrap_or_default());
    Ok(taints.is_some_and(|taints| taints.iter().all(|taint| taint.key != QUARANTINE_TAINT)))
}

/// Adds or removes a `NoSchedule` taint, and gives whether that was a change.
pub(crate) async fn set(client: &Client, name: &str, key: &str, wanted: bool) -> Result<bool> {
    let api = Api::<Node>::all(client.clone());
    retry(BRIEF, &format!("changing the taints of {name}"), || async {
        let node = api.get(name).await?;
        let mut taints = node.spec.and_then(|spec| spec.taints).unwrap_or_default();
        if taints.iter().any(|taint| taint.key == key) == wanted {
            return Ok(false);
        }
        taints.retain(|taint| taint.key != key);
        taints.extend(wanted.then(|| Taint {
            key: key.to_owned(),
            effect: "NoSchedule".to_owned(),
            ..Taint::default()
        }));
        // The list is replaced whole, so the version guards the taints that controllers are changing.
        let patch =
            json!({ "metadata": { "resourceVersion": node.metadata.resource_version }, "spec": { "taints": taints } });
        api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?;
        Ok(true)
    })
    .await
}
