//! A pod network's Kubernetes objects: reading them, and applying them.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use ipnet::IpNet;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::{self, Scope},
};
use nodeproof_host::{archive, retry, sha256, within};
use serde_json::Value;

use crate::BRIEF;

/// Stands for the cluster's pod range, which differs from cluster to cluster.
pub(crate) const POD_RANGE: &str = "${POD_CIDR}";

#[derive(Clone, Debug)]
pub struct Manifest {
    pub(crate) objects: Vec<DynamicObject>,
    pub sha256: String,
}

impl Manifest {
    /// Any CNI's. It has to have a DaemonSet, whose pod is what a node waits for.
    pub fn read(path: &Path) -> Result<Manifest> {
        let manifest = Manifest::parse(std::fs::read(path)?)?;
        ensure!(
            manifest.daemon_sets().next().is_some(),
            "it has no DaemonSet; use a CNI's own manifest, not an operator's"
        );
        Ok(manifest)
    }

    pub(crate) fn parse(bytes: impl AsRef<[u8]>) -> Result<Manifest> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes.as_ref());
        ensure!(!is_malformed, "this is not UTF-8 text; save it as UTF-8");
        let options = serde_saphyr::options! { strict_booleans: true };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options)?;
        let mut objects = Vec::new();
        for (document, number) in documents.into_iter().zip(1..).filter(|(document, _)| !document.is_null()) {
            let items = document["items"].as_array().filter(|_| document["kind"] == "List").cloned();
            for item in items.unwrap_or_else(|| vec![document]) {
                let object = serde_json::from_value::<DynamicObject>(item).ok();
                let object = object.filter(|object| object.types.is_some() && object.metadata.name.is_some());
                let unfit = || format!("document {number} is not a Kubernetes object with a kind and a name");
                objects.push(object.with_context(unfit)?);
            }
        }
        Ok(Manifest { objects, sha256: sha256(&bytes) })
    }

    fn daemon_sets(&self) -> impl Iterator<Item = &DynamicObject> {
        self.objects.iter().filter(|object| kind(object) == "DaemonSet")
    }

    /// The name of the first DaemonSet.
    pub fn agent(&self) -> Option<String> {
        self.daemon_sets().next().map(ResourceExt::name_any)
    }

    /// The tag of that DaemonSet's image.
    pub fn version(&self) -> Option<String> {
        let image = self.daemon_sets().next()?.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str()?;
        Some(image.split('@').next()?.rsplit('/').next()?.split_once(':')?.1.to_owned())
    }

    /// Every image that the manifest's pods use, fully qualified, but for those that nodes are expected to have.
    pub fn images(&self) -> Vec<String> {
        let pods = self.objects.iter().map(|object| &object.data["spec"]["template"]["spec"]);
        let containers =
            pods.flat_map(|pod| [&pod["initContainers"], &pod["containers"]]).filter_map(Value::as_array).flatten();
        let pulled = containers.filter(|container| container["imagePullPolicy"] != "Never");
        let mut images: Vec<_> = pulled.filter_map(|one| one["image"].as_str()).map(archive::qualified).collect();
        images.sort();
        images.dedup();
        images
    }

    /// Applies the objects on the server's side, each kind of them after those that it may need.
    pub async fn install(mut self, client: &Client, pod_ranges: &[IpNet]) -> Result<()> {
        let pod_range = Vec::from_iter(pod_ranges.iter().map(ToString::to_string)).join(",");
        self.objects.iter_mut().for_each(|object| fill_in(&mut object.data, &pod_range));
        let turn = |object: &DynamicObject| match kind(object) {
            "Namespace" | "CustomResourceDefinition" => 0,
            "DaemonSet" | "Deployment" => 2,
            _ => 1,
        };
        self.objects.sort_by_key(turn);
        within(Duration::from_secs(180), "applying the manifest", async {
            for objects in self.objects.chunk_by(|a, b| turn(a) == turn(b)) {
                stream::iter(objects).map(Ok).try_for_each_concurrent(4, |object| apply(client, object)).await?;
            }
            Ok(())
        })
        .await
    }
}

fn fill_in(value: &mut Value, range: &str) {
    match value {
        Value::String(text) => *text = text.replace(POD_RANGE, range),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, range)),
        Value::Object(fields) => fields.values_mut().for_each(|field| fill_in(field, range)),
        _ => {}
    }
}

pub(crate) fn kind(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

async fn apply(client: &Client, object: &DynamicObject) -> Result<()> {
    let (name, kind) =
        (object.name_any(), GroupVersionKind::try_from(object.types.as_ref().context("it has no kind")?)?);
    let params = PatchParams::apply("nodeproof").force();
    let put = async |resource: &ApiResource, namespace: Option<String>| {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), &namespace, resource),
            None => Api::all_with(client.clone(), resource),
        };
        api.patch(&name, &params, &Patch::Apply(object)).await
    };
    let applied = async {
        // A guess at the plural and the scope is nearly always right, and saves asking.
        if crate::found(put(&ApiResource::from_gvk(&kind), object.namespace()).await).is_ok_and(|it| it.is_some()) {
            return Ok(());
        }
        let ask = || async { Ok(discovery::pinned_kind(client, &kind).await?) };
        let (resource, abilities) = retry(BRIEF / 2, "waiting for its kind", ask).await?;
        let namespace = object.namespace().unwrap_or_else(|| "default".to_owned());
        anyhow::Ok(put(&resource, (abilities.scope == Scope::Namespaced).then_some(namespace)).await.map(drop)?)
    };
    applied.await.with_context(|| format!("applying {} {name}", kind.kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_opened_and_only_images_to_be_pulled_are_named() {
        let pod = "{ containers: [{ image: 'r.test:1/a:v2@sha256:0' }, { image: b, imagePullPolicy: Never }] }";
        let set = format!(
            "{{ apiVersion: apps/v1, kind: DaemonSet, metadata: {{ name: net }}, spec: {{ template: {{ spec: {pod} }} }} }}"
        );
        let manifest = Manifest::parse(format!("{{ apiVersion: v1, kind: List, items: [{set}] }}")).unwrap();
        assert_eq!((manifest.agent().unwrap(), manifest.version().unwrap()), ("net".into(), "v2".into()));
        assert_eq!(manifest.images(), ["r.test:1/a:v2@sha256:0"]);
    }
}
