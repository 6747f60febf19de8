//! Adds an interface, and has Calico take the first that it finds.

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use super::target::*;
use crate::network::calico::{ADDRESS_DETECTION, AGENT};

pub(super) const FAULT: Declaration =
    fault("cni-wrong-address", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at))).on(Network::Calico);

/// `first-found` takes the second interface because it is the newest.
async fn inject(at: &Target) -> Result<()> {
    at.fence_made_up_addresses().await?;
    let script = r#"ip link add second type bridge && ip address add "$1" dev second && ip link set second up"#;
    at.node.shell(script, &[&format!("198.18.1.{}/24", at.node.address().await?.octets()[3])]).await?;
    detect(at, "first-found").await
}

async fn undo(at: &Target) -> Result<()> {
    at.node.shell("[ ! -e /sys/class/net/second ] || ip link delete second", &[]).await?;
    detect(at, ADDRESS_DETECTION.1).await?;
    patch_agent(at, json!({ "updateStrategy": { "type": "RollingUpdate" } })).await
}

/// Changes the method for one node's pod alone: with `OnDelete`, the others keep running as they are.
async fn detect(at: &Target, method: &str) -> Result<()> {
    let container = json!({ "name": AGENT, "env": [{ "name": ADDRESS_DETECTION.0, "value": method }] });
    let strategy = json!({ "type": "OnDelete", "rollingUpdate": null });
    patch_agent(at, json!({ "updateStrategy": strategy, "template": { "spec": { "containers": [container] } } }))
        .await?;
    at.replace_daemon_pod(AGENT, &at.node.name).await
}

async fn patch_agent(at: &Target, spec: serde_json::Value) -> Result<()> {
    let api = Api::<DaemonSet>::namespaced(at.client.clone(), "kube-system");
    Ok(api.patch(AGENT, &PatchParams::default(), &Patch::Strategic(json!({ "spec": spec }))).await.map(drop)?)
}
