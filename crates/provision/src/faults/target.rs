//! What a fault's file declares, and the means that it has.

use std::time::Duration;

use futures::future::{BoxFuture, try_join_all};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};
use nodeproof_host::retry;
use nodeproof_model::{Cni, FaultKind, Name};
use serde_json::Value;

use crate::{
    Cluster, KUBELET_CONFIG, Node,
    docker::agent::Agent,
    found,
    network::{calico, routed},
};

pub(super) use anyhow::{Context, Result, ensure};
pub(super) use nodeproof_model::{Moment, Network};
pub(super) use serde_json::json;

/// Set aside for benchmarks by RFC 2544, so that no real host has such an address.
const MADE_UP: &str = "198.18.0.0/15";
/// Some faults restart a component and wait for the cluster to settle.
pub(super) const LIMIT: Duration = Duration::from_secs(400);

/// The links by which traffic passes between nodes, as a set for nft.
pub(super) const UPLINKS: &str = r#"{ "eth0", "eth-gateway", "vxlan.calico" }"#;
const RESTART_KUBELET: &str = "systemctl restart kubelet
    timeout 30 bash -c 'until : </dev/tcp/127.0.0.1/10250; do sleep 0.2; done' 2>/dev/null";

type Action = fn(&Target) -> BoxFuture<'_, Result<()>>;

/// The first comment of its file is its line in the manual.
pub(super) struct Declaration {
    pub kind: FaultKind,
    /// Returns once the fault is in force.
    pub inject: Action,
    /// Undoes even an `inject` that stopped halfway. The fault's packet rules go without being asked.
    pub undo: Action,
}

/// A fault of one running worker on any network, with the code of the cause that should be found for it.
pub(super) const fn fault(code: &'static str, inject: Action) -> Declaration {
    let kind = FaultKind { code: Name(code), moment: Moment::Running, is_cluster_wide: false, network: Network::Any };
    Declaration { kind, inject, undo: |_| Box::pin(async { Ok(()) }) }
}

impl Declaration {
    pub const fn undone_by(self, undo: Action) -> Declaration {
        Declaration { undo, ..self }
    }

    /// A fault of a join or a restart is never undone.
    pub const fn before(self, moment: Moment) -> Declaration {
        Declaration { kind: FaultKind { moment, ..self.kind }, ..self }
    }

    pub const fn cluster_wide(self) -> Declaration {
        Declaration { kind: FaultKind { is_cluster_wide: true, ..self.kind }, ..self }
    }

    pub const fn on(self, network: Network) -> Declaration {
        Declaration { kind: FaultKind { network, ..self.kind }, ..self }
    }
}

/// One fault, and where it goes.
pub struct Target {
    pub code: Name,
    pub node: Node,
    pub cluster: Cluster,
    pub client: Client,
    pub agent: Agent,
    pub cni: Cni,
}

impl Target {
    pub(super) fn table(&self) -> String {
        format!("fault-{}", self.code)
    }

    pub(super) async fn set_rule(&self, hook: &str, rule: impl AsRef<str>) -> Result<()> {
        self.set_chains(chain(hook, rule.as_ref())).await
    }

    pub(super) async fn set_chains(&self, chains: impl AsRef<str>) -> Result<()> {
        self.node.set_table(&self.table(), chains.as_ref()).await
    }

    /// Changes the kubelet's configuration by a sed script, and restarts it.
    pub(super) async fn edit_kubelet(&self, sed: &str) -> Result<()> {
        self.edit(KUBELET_CONFIG, sed).await?;
        self.node.shell(RESTART_KUBELET, &[]).await
    }

    pub(super) async fn set_in_kubelet(&self, key: &str, value: &str) -> Result<()> {
        self.edit_kubelet(&format!("1i {key}: {value}\n/^{key}:/d")).await
    }

    pub(super) async fn restore_kubelet(&self) -> Result<()> {
        self.restore(KUBELET_CONFIG).await?;
        self.node.shell(RESTART_KUBELET, &[]).await
    }

    pub(super) fn cni_config(&self) -> &'static str {
        if self.cni == Cni::Calico { "/etc/cni/net.d/10-calico.conflist" } else { routed::CONFIG }
    }

    pub(super) async fn edit_cni_config(&self, sed: &str) -> Result<()> {
        self.edit(self.cni_config(), sed).await
    }

    /// Changes a file by a sed script, keeping the original for `restore`. A script that changes nothing is an error.
    pub(super) async fn edit(&self, path: &str, sed: &str) -> Result<()> {
        let script = r#"[ -e "$2" ] || cp -p "$1" "$2"
            cp -p "$2" "$2.new" && sed -i "$3" "$2.new"
            [ "$(cat "$2")" != "$(cat "$2.new")" ] || { echo "$1 is not as expected"; exit 1; }
            cp -p "$2.new" "$1""#;
        self.node.shell(script, &[path, &format!("/kind/before-{}", self.code), sed]).await
    }

    pub(super) async fn restore(&self, path: &str) -> Result<()> {
        let script = r#"[ ! -e "$2" ] || { cp "$2" "$1" && rm "$2"; }"#;
        self.node.shell(script, &[path, &format!("/kind/before-{}", self.code)]).await
    }

    pub(super) async fn fence_made_up_addresses(&self) -> Result<()> {
        try_join_all(self.cluster.running_nodes().await?.iter().map(fence)).await.map(drop)
    }

    /// Makes a Calico resource of this kind and plural for the node, or with no `spec`, deletes it.
    pub(super) async fn set_calico_resource(&self, kind: (&str, &str), spec: Option<Value>) -> Result<()> {
        let (api, name) = (calico::resources(&self.client, kind), format!("fault-{}", self.node.name));
        let Some(spec) = spec else { return found(api.delete(&name, &DeleteParams::default()).await).map(drop) };
        let (version, metadata) = ("crd.projectcalico.org/v1", json!({ "name": name }));
        let object = json!({ "apiVersion": version, "kind": kind.0, "metadata": metadata, "spec": spec });
        Ok(api.patch(&name, &PatchParams::apply("nodeproof"), &Patch::Apply(object)).await.map(drop)?)
    }

    /// Deletes the pod that `app` has on a node, and waits until its successor is ready.
    pub(super) async fn replace_daemon_pod(&self, app: &str, node: &str) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.client.clone(), "kube-system");
        let there = ListParams::default().labels(&format!("k8s-app={app}")).fields(&format!("spec.nodeName={node}"));
        pods.delete_collection(&DeleteParams::default().grace_period(1), &there).await?;
        retry(LIMIT, &format!("waiting for {app} on {node}"), || async {
            let new = pods.list(&there).await?.into_iter().find(|pod| pod.metadata.deletion_timestamp.is_none());
            let conditions =
                new.context("it has no pod there")?.status.and_then(|status| status.conditions).unwrap_or_default();
            ensure!(conditions.iter().any(|one| one.type_ == "Ready" && one.status == "True"), "its pod is not ready");
            Ok(())
        })
        .await
    }
}

/// Makes every made-up address a dead end on a node, until it restarts.
pub async fn fence(node: &Node) -> Result<()> {
    node.set_table("nodeproof-made-up", &chain("postrouting", &format!(r#"oifname "eth*" ip daddr {MADE_UP} drop"#)))
        .await
}

/// Comes before the chains of Felix and kube-proxy.
fn chain(hook: &str, rule: &str) -> String {
    format!("chain faulty {{ type filter hook {hook} priority -10; {rule}; }}")
}

/// Rules that translate the source of what leaves, before those of the pod network do.
pub(super) fn leaving(rules: &str) -> String {
    format!("chain faulty {{ type nat hook postrouting priority 90; {rules}; }}")
}
