//! From materials to a control plane with a pod network, and what every node is given.

use anyhow::Result;
use nodeproof_model::{Topology, Version};
use nodeproof_provision::{Node, control_plane, faults, images, network, routed, split, taints, worker};
use serde_json::Value;

use crate::{materials::Materials, session::Session};

impl Session<'_> {
    /// Gives its exact version.
    pub async fn make_control_plane(&self, materials: &Materials, config: &Value) -> Result<Version> {
        let (recorder, cluster, plan) = (self.recorder, &self.cluster, &self.cluster.plan);
        let create = async {
            cluster.check_names_are_free().await?;
            network::create(cluster).await
        };
        recorder.step("create the network", None, create).await?;

        let (node, image) = (cluster.control_plane(), &materials.node_images.of(plan.kubernetes)?.reference);
        let name = Some(node.name.as_str());
        recorder
            .step("create with kind", name, materials.kind.create(cluster, config, image, self.claim.directory()))
            .await?;
        self.equip(&node).await?;
        let secure = async {
            let access = cluster.dial().await?;
            taints::restore_control_plane(&access.client, &node.name).await?;
            worker::revoke_kind_token(&access.client).await?;
            control_plane::name_the_kubelet_s_server(cluster).await?;
            Ok((access, cluster.kubernetes_version().await?))
        };
        let (access, version) = recorder.step("connect and taint", name, secure).await?;
        recorder.learn(|environment| environment.kubernetes = Some(format!("v{version}")));

        if plan.topology != Topology::Flat {
            let open = async {
                split::create_gateway(cluster, image).await?;
                split::open_gateway(cluster).await?;
                split::tunnel(cluster, &node).await
            };
            recorder.step("open the gateway", None, open).await?;
        }
        let install = async {
            match &materials.calico {
                Some(manifest) => manifest.clone().install(&access.client, plan.pod_range).await,
                // Early, so that CoreDNS starts while the workers join.
                None => routed::install(cluster, &access.client).await,
            }
        };
        recorder.step("install the pod network", None, install).await.map(|()| version)
    }

    pub async fn equip(&self, node: &Node) -> Result<()> {
        let (archives, agent) = (self.shelf().archives(), self.context.agent);
        let equip = async {
            self.confine(node).await?;
            tokio::try_join!(agent.install(node), images::load_files(node, &archives)).map(drop)
        };
        self.recorder.step("load images", Some(&node.name), equip).await
    }

    /// Keeps packets for addresses that nothing holds from leaving a node. Every boot needs it.
    pub async fn confine(&self, node: &Node) -> Result<()> {
        network::contain_services(&self.cluster, node).await?;
        if self.cluster.plan.faults.is_empty() { Ok(()) } else { faults::fence(node).await }
    }
}
