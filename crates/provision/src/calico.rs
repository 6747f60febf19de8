//! Calico, from its published VXLAN manifest.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use ipnet::Ipv4Net;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use nodeproof_host::{Home, archive, download, sha256, within};
use serde_json::{Value, json};

const URL: &str = "https://raw.githubusercontent.com/projectcalico/calico/v3.32.1/manifests/calico-vxlan.yaml";
const CHECKSUM: &str = "c2ab4f9a4ecde01d66e6f040d6745cd7f174d5ded573164c809ffb9f40a9d566";
/// The name of Calico's DaemonSet, and of its main container.
pub const AGENT: &str = "calico-node";
pub(crate) const ADDRESS_DETECTION: (&str, &str) = ("IP_AUTODETECTION_METHOD", "kubernetes-internal-ip");

/// One of Calico's cluster-wide resources, given by its kind and its plural.
pub(crate) fn resources(client: &Client, (kind, plural): (&str, &str)) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("crd.projectcalico.org", "v1", kind);
    Api::all_with(client.clone(), &ApiResource::from_gvk_with_plural(&kind, plural))
}

/// Takes a stopped node's address off its Node. calico-node will not start on one that another Node holds.
pub async fn forget_address(client: &Client, node: &str) -> Result<()> {
    let api = Api::<k8s_openapi::api::core::v1::Node>::all(client.clone());
    let patch = Patch::Merge(json!({ "metadata": { "annotations": { "projectcalico.org/IPv4Address": null } } }));
    within(crate::BRIEF, "changing the node", async {
        crate::found(api.patch(node, &PatchParams::default(), &patch).await)
    })
    .await
    .map(drop)
}

#[derive(Clone, Debug)]
pub struct Manifest {
    objects: Vec<DynamicObject>,
    pub sha256: String,
}

impl Manifest {
    pub async fn published(home: &Home) -> Result<Manifest> {
        Manifest::read(&download::pinned(home, URL, CHECKSUM).await?)
    }

    pub fn read(path: &Path) -> Result<Manifest> {
        Manifest::parse(&std::fs::read_to_string(path)?)
    }

    fn parse(text: &str) -> Result<Manifest> {
        let options = serde_saphyr::options! { strict_booleans: true };
        let documents: Vec<Value> =
            serde_saphyr::from_multiple_with_options(text.trim_start_matches('\u{feff}'), options)?;
        let object = |(document, number): (Value, u32)| {
            let object = serde_json::from_value::<DynamicObject>(document).ok();
            let object = object.filter(|object| object.types.is_some() && object.metadata.name.is_some());
            object.with_context(|| format!("document {number} is not a Kubernetes object with a kind and a name"))
        };
        let objects = documents.into_iter().zip(1..).filter(|(document, _)| !document.is_null()).map(object);
        let mut manifest = Manifest { objects: objects.collect::<Result<_>>()?, sha256: sha256(text) };
        manifest.agent()?;
        let is_override = |object: &DynamicObject| object.name_any() == "kubernetes-services-endpoint";
        ensure!(
            !manifest.objects.iter().any(is_override),
            "it sets kubernetes-services-endpoint, which would hide an API Service that nodes cannot reach; remove that"
        );
        Ok(manifest)
    }

    /// Every image that the manifest's pods use, fully qualified.
    pub fn images(&self) -> Vec<String> {
        let pods = self.objects.iter().map(|object| &object.data["spec"]["template"]["spec"]);
        let containers =
            pods.flat_map(|pod| [&pod["initContainers"], &pod["containers"]]).filter_map(Value::as_array).flatten();
        let mut images: Vec<_> =
            containers.filter_map(|container| container["image"].as_str()).map(archive::qualified).collect();
        images.sort();
        images.dedup();
        images
    }

    /// The tag of calico-node's image.
    pub fn version(&self) -> Option<String> {
        let image = self.clone().agent().ok()?["image"].as_str()?.to_owned();
        Some(image.rsplit('/').next()?.split('@').next()?.split_once(':')?.1.to_owned())
    }

    fn agent(&mut self) -> Result<&mut Value> {
        let is_agent = |object: &&mut DynamicObject| kind(object) == "DaemonSet" && object.name_any() == AGENT;
        let daemon_set = self.objects.iter_mut().find(is_agent);
        let containers =
            daemon_set.and_then(|set| set.data.pointer_mut("/spec/template/spec/containers")?.as_array_mut());
        let agent =
            containers.and_then(|containers| containers.iter_mut().find(|container| container["name"] == AGENT));
        agent.context("it has no calico-node DaemonSet; use Calico's calico-vxlan.yaml, not its operator")
    }

    fn configure(&mut self, pod_range: Ipv4Net) -> Result<()> {
        let settings = [
            // The manifest's CrossSubnet would encapsulate nothing between nodes on one bridge.
            ("CALICO_IPV4POOL_VXLAN", "Always".to_owned()),
            ("CALICO_IPV4POOL_IPIP", "Never".to_owned()),
            ("CALICO_IPV4POOL_CIDR", pod_range.to_string()),
            (ADDRESS_DETECTION.0, ADDRESS_DETECTION.1.to_owned()),
            ("FELIX_USAGEREPORTINGENABLED", "false".to_owned()),
        ];
        let agent = self.agent()?;
        let mut variables = agent["env"].as_array().cloned().unwrap_or_default();
        variables.retain(|variable| settings.iter().all(|(name, _)| variable["name"] != *name));
        variables.extend(settings.map(|(name, value)| json!({ "name": name, "value": value })));
        agent["env"] = variables.into();
        Ok(())
    }

    /// Applies the manifest on the server's side, the workloads last so that what they use is there.
    pub async fn install(mut self, client: &Client, pod_range: Ipv4Net) -> Result<()> {
        self.configure(pod_range)?;
        let (workloads, rest): (Vec<_>, Vec<_>) =
            self.objects.into_iter().partition(|object| matches!(kind(object), "DaemonSet" | "Deployment"));
        within(Duration::from_secs(180), "applying Calico's manifest", async {
            for objects in [rest, workloads] {
                stream::iter(objects).map(Ok).try_for_each_concurrent(4, |object| apply(client, object)).await?;
            }
            Ok(())
        })
        .await
    }
}

fn kind(object: &DynamicObject) -> &str {
    object.types.as_ref().map_or("", |types| &types.kind)
}

async fn apply(client: &Client, object: DynamicObject) -> Result<()> {
    let types = object.types.as_ref().context("an object has no kind")?;
    let (resource, name) = (ApiResource::from_gvk(&GroupVersionKind::try_from(types)?), object.name_any());
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let applied = api.patch(&name, &PatchParams::apply("nodeproof").force(), &Patch::Apply(&object)).await;
    applied.map(drop).with_context(|| format!("applying {} {name}", types.kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SMALL: &str = "---
# Only a comment.
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: calico-node, namespace: kube-system }
spec:
  template:
    spec:
      initContainers: [{ name: a, image: example/cni:v9 }, { name: b, image: example/cni:v9 }]
      containers:
        - name: calico-node
          image: example.test:5000/node:v9
          env: [{ name: CALICO_IPV4POOL_VXLAN, value: CrossSubnet }, { name: OTHER, value: no }]
";

    #[test]
    fn our_settings_replace_the_manifest_s_and_leave_the_rest() {
        let mut manifest = Manifest::parse(&format!("\u{feff}{}", SMALL.replace('\n', "\r\n"))).unwrap();
        assert_eq!(manifest.images(), ["docker.io/example/cni:v9", "example.test:5000/node:v9"]);
        assert_eq!(manifest.version().unwrap(), "v9");
        manifest.configure("10.1.0.0/16".parse().unwrap()).unwrap();
        let variables = manifest.agent().unwrap()["env"].as_array().unwrap();
        let values =
            |name: &str| Vec::from_iter(variables.iter().filter(|one| one["name"] == name).map(|one| &one["value"]));
        assert_eq!(values("CALICO_IPV4POOL_VXLAN"), ["Always"]);
        assert_eq!(values("CALICO_IPV4POOL_CIDR"), ["10.1.0.0/16"]);
        assert_eq!(values("IP_AUTODETECTION_METHOD"), ["kubernetes-internal-ip"]);
        assert_eq!(values("OTHER"), ["no"]);
    }

    #[test]
    fn other_files_are_refused() {
        let overridden =
            format!("{SMALL}---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{ name: kubernetes-services-endpoint }}");
        for (text, wanted) in [
            ("", "no calico-node DaemonSet"),
            ("404 Not Found", "not a Kubernetes object"),
            (&overridden, "would hide"),
        ] {
            let error = Manifest::parse(text).unwrap_err().to_string();
            assert!(error.contains(wanted), "{error}");
        }
    }
}
