//! Deleting a round's namespace: at its end, or later if its process was killed.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Namespace, Pod},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams},
};
use nodeproof_model::Outcome;
use serde_json::{Value, json};

use crate::poll::{has_code, until};

pub(crate) const MANAGER: (&str, &str) = ("app.kubernetes.io/managed-by", "nodeproof");
/// An annotation: the seconds after which no round can still be using the namespace.
pub(crate) const LIFETIME: &str = "nodeproof/lifetime-seconds";
/// A round that loses the API server begins again, in a new namespace.
pub(crate) const ATTEMPTS: usize = 3;
/// The most pods that are each deleted by a request of their own.
const SIDE_BY_SIDE: u32 = 32;

/// The namespace of one attempt, counted from 0.
pub(crate) fn name(namespace: &str, attempt: usize) -> String {
    if attempt == 0 { namespace.to_owned() } else { format!("{namespace}-{}", attempt + 1) }
}

/// That of the pods which inspect nodes after a round.
pub fn of_inspection(namespace: &str) -> String {
    format!("{namespace}-inspect")
}

/// One that enforces a Pod Security level, and that [`remove_expired`] knows for ours.
pub fn namespace(name: &str, level: &str, lifetime: Duration) -> Value {
    let labels = json!({ MANAGER.0: MANAGER.1, "pod-security.kubernetes.io/enforce": level });
    json!({ "metadata": { "name": name, "labels": labels, "annotations": { LIFETIME: lifetime.as_secs().to_string() } } })
}

/// Deletes what a round with this [namespace](crate::Options::settle_namespace) has left, if anything.
///
/// The error says what may still be there.
pub async fn remove_namespaces(client: &Client, namespace: &str, limit: Duration) -> Result<(), String> {
    for attempt in 0..ATTEMPTS {
        remove(client, &name(namespace, attempt), limit).await?;
    }
    remove(client, &of_inspection(namespace), limit).await
}

/// Deletes the namespaces of any rounds that have outlived their [`Options::lifetime`](crate::Options::lifetime).
///
/// Gives their names. It takes the permission to list namespaces.
pub async fn remove_expired(client: &Client) -> kube::Result<Vec<String>> {
    let (api, mut removed) = (Api::<Namespace>::all(client.clone()), Vec::new());
    for namespace in api.list(&ListParams::default().labels(&format!("{}={}", MANAGER.0, MANAGER.1))).await? {
        let lifetime = namespace.annotations().get(LIFETIME).and_then(|seconds| seconds.parse::<i64>().ok());
        let age = namespace.creation_timestamp().map(|time| Timestamp::now().duration_since(time.0).as_secs());
        if namespace.metadata.deletion_timestamp.is_none() && lifetime.is_some() && age > lifetime {
            api.delete(&namespace.name_any(), &DeleteParams::background()).await?;
            removed.push(namespace.name_any());
        }
    }
    Ok(removed)
}

/// The pods go at once; Kubernetes finishes off the rest in the background. What is gone already is no error.
pub async fn remove(client: &Client, namespace: &str, limit: Duration) -> Result<(), String> {
    let (namespaces, pods) = (Api::<Namespace>::all(client.clone()), Api::<Pod>::namespaced(client.clone(), namespace));
    let delete = until(limit, "deleting", || async {
        match namespaces.delete(namespace, &DeleteParams::background()).await {
            Err(error) if has_code(&error, 404) => return Ok(()),
            deleted => drop(deleted?),
        }
        // This only hastens what has now begun, and a large namespace takes longer than it is worth waiting for.
        let _ = tokio::time::timeout(limit / 4, delete_all(&pods)).await;
        Ok(())
    });
    let why = match tokio::time::timeout(limit + Duration::from_secs(1), delete).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(Outcome::Error { message })) => message,
        _ => format!("the API server did not answer in {limit:?}"),
    };
    Err(format!("namespace {namespace} may be left behind: {why}"))
}

/// The API server deletes a collection one by one, and each is slower than the last once kubelets are at work on them.
async fn delete_all(pods: &Api<Pod>) -> kube::Result<()> {
    let (at_once, all) = (DeleteParams::background().grace_period(0), ListParams::default());
    let few = pods.list_metadata(&all.clone().limit(SIDE_BY_SIDE)).await?;
    if few.metadata.continue_.is_some_and(|token| !token.is_empty()) || few.items.len() > SIDE_BY_SIDE as usize {
        return pods.delete_collection(&at_once, &all).await.map(drop);
    }
    let names: Vec<String> = few.items.iter().map(ResourceExt::name_any).collect();
    futures::future::join_all(names.iter().map(|name| pods.delete(name, &at_once))).await;
    Ok(())
}
