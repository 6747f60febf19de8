//! Calico, from its published VXLAN manifest.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use nodeproof_host::{Home, download, within};
use nodeproof_model::Plan;
use serde_json::{Value, json};

use crate::{Manifest, cluster::tuning::quick_readiness, network::manifest::kind};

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

pub async fn published(home: &Home) -> Result<Manifest> {
    read(&download::pinned(home, URL, CHECKSUM).await?)
}

pub fn read(path: &Path) -> Result<Manifest> {
    parse(std::fs::read(path)?)
}

fn parse(bytes: impl AsRef<[u8]>) -> Result<Manifest> {
    let mut manifest = Manifest::parse(bytes)?;
    configure(agent(&mut manifest)?);
    // Each costs a turn of the kubelet. The first moves addresses over from host-local, which a new node has never used,
    // and the second mounts what only the eBPF data plane needs.
    let may_use_bpf = manifest.objects.iter().any(|object| {
        let settings = object.data.to_string().to_lowercase();
        kind(object) != "CustomResourceDefinition" && settings.contains("bpfenabled")
    });
    if let Some(Value::Array(first)) = pod_spec(&mut manifest).and_then(|spec| spec.get_mut("initContainers")) {
        first.retain(|it| it["name"] != "upgrade-ipam" && (it["name"] != "ebpf-bootstrap" || may_use_bpf));
    }
    ensure!(
        manifest.objects.iter().all(|object| object.name_any() != "kubernetes-services-endpoint"),
        "it sets kubernetes-services-endpoint, which would hide an API Service that nodes cannot reach; remove that"
    );
    Ok(manifest)
}

fn pod_spec(manifest: &mut Manifest) -> Option<&mut Value> {
    let is_agent = |object: &&mut DynamicObject| kind(object) == "DaemonSet" && object.name_any() == AGENT;
    manifest.objects.iter_mut().find(is_agent)?.data.pointer_mut("/spec/template/spec")
}

fn agent(manifest: &mut Manifest) -> Result<&mut Value> {
    let containers = pod_spec(manifest).and_then(|spec| spec.get_mut("containers")?.as_array_mut());
    let agent = containers.and_then(|containers| containers.iter_mut().find(|container| container["name"] == AGENT));
    agent.context("it has no calico-node DaemonSet; use Calico's calico-vxlan.yaml, not its operator")
}

fn set_variables(agent: &mut Value, settings: &[(&str, &str)]) {
    let mut variables = agent["env"].as_array().cloned().unwrap_or_default();
    variables.retain(|variable| settings.iter().all(|(name, _)| variable["name"] != *name));
    variables.extend(settings.iter().map(|(name, value)| json!({ "name": name, "value": value })));
    agent["env"] = variables.into();
}

/// Gives pods IPv6 addresses, if the plan has them.
pub fn set_families(manifest: &mut Manifest, plan: &Plan) -> Result<()> {
    let Some(ranges) = plan.ipv6 else { return Ok(()) };
    let [ipv4, ipv6] = [plan.pod_range.to_string(), ranges.pods.to_string()];
    let settings = [
        ("IP", if ranges.only { "none" } else { "autodetect" }),
        // Without an IPv4 pool, even an unused one, calico-node does not read CALICO_IPV6POOL_VXLAN.
        ("CALICO_IPV4POOL_CIDR", &ipv4),
        ("CALICO_IPV4POOL_VXLAN", if ranges.only { "Never" } else { "Always" }),
        ("IP6", "autodetect"),
        ("IP6_AUTODETECTION_METHOD", ADDRESS_DETECTION.1),
        ("FELIX_IPV6SUPPORT", "true"),
        ("CALICO_IPV6POOL_CIDR", &ipv6),
        ("CALICO_IPV6POOL_VXLAN", "Always"),
        ("CALICO_IPV6POOL_NAT_OUTGOING", "true"),
    ];
    set_variables(agent(manifest)?, &settings);
    const PLUGIN: &str = r#""type": "calico-ipam""#;
    let mut files = manifest.objects.iter_mut().filter_map(|it| it.data.pointer_mut("/data/cni_network_config"));
    let Some(Value::String(file)) = files.find(|file| file.as_str().is_some_and(|it| it.contains(PLUGIN))) else {
        anyhow::bail!("the manifest's cni_network_config has no {PLUGIN}, so it cannot be given IPv6");
    };
    *file = file.replace(PLUGIN, &format!(r#"{PLUGIN}, "assign_ipv4": "{}", "assign_ipv6": "true""#, !ranges.only));
    Ok(())
}

fn configure(agent: &mut Value) {
    let settings = [
        // The manifest's CrossSubnet would encapsulate nothing between nodes on one bridge.
        ("CALICO_IPV4POOL_VXLAN", "Always"),
        ("CALICO_IPV4POOL_IPIP", "Never"),
        ("CALICO_IPV4POOL_CIDR", crate::network::manifest::POD_RANGE),
        ADDRESS_DETECTION,
        ("FELIX_USAGEREPORTINGENABLED", "false"),
    ];
    let variables = agent["env"].as_array().cloned().unwrap_or_default();
    let is_set = |name: &str| variables.iter().any(|variable| variable["name"] == name);
    let has_usual_health = !is_set("FELIX_HEALTHPORT") && !is_set("FELIX_HEALTHHOST") && is_set("FELIX_HEALTHENABLED");
    set_variables(agent, &settings);
    // That command does nothing but ask this address.
    if has_usual_health && agent["readinessProbe"]["exec"]["command"] == json!(["/bin/calico-node", "-felix-ready"]) {
        agent["readinessProbe"] = quick_readiness(json!({ "host": "127.0.0.1", "port": 9099, "path": "/readiness" }));
    }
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
      initContainers: [{ name: upgrade-ipam, image: example/cni:v9 }, { name: b, image: example/cni:v9 }]
      containers:
        - name: calico-node
          image: example.test:5000/node:v9
          env: [{ name: CALICO_IPV4POOL_VXLAN, value: CrossSubnet }, { name: OTHER, value: no }]
";

    #[test]
    fn our_settings_replace_the_manifest_s_and_leave_the_rest() {
        let manifest = parse(format!("\u{feff}{}", SMALL.replace('\n', "\r\n"))).unwrap();
        assert_eq!(manifest.images(), ["docker.io/example/cni:v9", "example.test:5000/node:v9"]);
        assert_eq!(manifest.version().unwrap(), "v9");
        let spec = &manifest.objects[0].data["spec"]["template"]["spec"];
        assert_eq!(spec["initContainers"], json!([{ "name": "b", "image": "example/cni:v9" }]));
        let variables = spec["containers"][0]["env"].as_array().unwrap();
        let values =
            |name: &str| Vec::from_iter(variables.iter().filter(|one| one["name"] == name).map(|one| &one["value"]));
        assert_eq!(values("CALICO_IPV4POOL_VXLAN"), ["Always"]);
        assert_eq!(values("CALICO_IPV4POOL_CIDR"), [crate::network::manifest::POD_RANGE]);
        assert_eq!(values("IP_AUTODETECTION_METHOD"), ["kubernetes-internal-ip"]);
        assert_eq!(values("OTHER"), ["no"]);
    }

    #[test]
    fn what_the_ebpf_data_plane_needs_stays_only_if_the_manifest_names_that() {
        let published = SMALL.replace("upgrade-ipam", "ebpf-bootstrap");
        let felix =
            "---\n{ apiVersion: a/v1, kind: FelixConfiguration, metadata: { name: a }, spec: { bpfEnabled: true } }";
        let count =
            |text: &str| pod_spec(&mut parse(text).unwrap()).unwrap()["initContainers"].as_array().unwrap().len();
        let texts = [published.clone(), published.replace("OTHER", "FELIX_BPFENABLED"), published + felix];
        assert_eq!(texts.map(|text| count(&text)), [1, 2, 2]);
    }

    #[test]
    fn only_the_published_readiness_probe_is_replaced() {
        let port = |flags: &str| {
            let probe = format!("          readinessProbe: {{ exec: {{ command: [/bin/calico-node, {flags}] }} }}");
            let mut manifest = parse(SMALL.replace("OTHER", "FELIX_HEALTHENABLED") + &probe).unwrap();
            agent(&mut manifest).unwrap()["readinessProbe"]["httpGet"]["port"].as_u64()
        };
        assert_eq!(["-felix-ready", "-felix-ready, -bird-ready"].map(port), [Some(9099), None]);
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
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(wanted), "{error}");
        }
    }
}
