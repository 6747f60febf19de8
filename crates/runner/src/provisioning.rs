//! From materials to a control plane with a pod network, and what every node is given.

use anyhow::Result;
use futures::future::try_join_all;
use nodeproof_model::{Topology, Version};
use nodeproof_plan::preflight::{self, ControlPlane};
use nodeproof_provision::{Node, control_plane, faults, images, network, power, routed, split, taints, tuning, worker};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    materials::{Materials, NodeImages},
    session::Session,
};

/// A control plane that workers can join.
pub(crate) struct Made {
    pub version: Version,
    /// Whether its API server was ready when it was asked.
    pub is_ready: bool,
    /// The installation of its pod network, which goes on meanwhile.
    pub network: AbortOnDropHandle<Result<()>>,
}

impl Session<'_> {
    /// The workers whose skew, going by the images, preflight will allow. Its look at the live cluster gates their join.
    pub fn may_boot_early(&self, images: &NodeImages) -> Result<Vec<String>> {
        let (plan, mut names) = (&self.cluster.plan, Vec::new());
        let server = ControlPlane { version: images.of(plan.kubernetes)?.programs.kubeadm, unstable: None };
        // Workers take their containerd configuration from the control plane once kind has patched it.
        for worker in plan.workers.iter().filter(|_| !plan.patches_containerd) {
            let allowed = preflight::judge(plan, &worker.pool, &server, images.of(worker.kubernetes)?.programs).status;
            names.extend(allowed.then(|| worker.name.clone()));
        }
        Ok(names)
    }

    pub async fn make_control_plane(&self, materials: &Materials, config: &Value) -> Result<Made> {
        let (recorder, cluster, plan) = (self.recorder, &self.cluster, &self.cluster.plan);
        let create = async {
            cluster.check_names_are_free().await?;
            network::create(cluster).await
        };
        recorder.step("create the network", None, create).await?;

        let (node, image) = (cluster.control_plane(), &materials.node_images.of(plan.kubernetes)?.reference);
        let name = Some(node.name.as_str());
        let create = recorder.step(
            "create with kind",
            name,
            materials.kind.create(cluster, config, image, self.claim.directory()),
        );
        if plan.patches_containerd {
            create.await?;
            self.equip(&node).await?;
        } else {
            // kubeadm spends much of its time waiting. The control plane's own boot is left both cores.
            let meanwhile = async {
                power::await_first_boot(&node).await?;
                tuning::put_first(&node, true).await;
                let early = plan.workers.iter().filter(|worker| self.early.contains(&worker.name));
                let workers = try_join_all(early.map(|worker| self.boot(worker, &materials.node_images)));
                tokio::try_join!(self.equip(&node), workers)
            };
            let (mut create, mut meanwhile) = (std::pin::pin!(create), std::pin::pin!(meanwhile));
            // Where both fail, kind has more to say.
            tokio::select! {
                created = &mut create => { created?; meanwhile.await?; }
                rest = &mut meanwhile => { create.await?; rest?; }
            }
        }
        let secure = async {
            let access = cluster.dial().await?;
            let (.., version, is_ready) = tokio::try_join!(
                taints::restore_control_plane(&access.client, &node.name),
                worker::revoke_kind_token(&access.client),
                tuning::hasten_dns(&access.client),
                control_plane::name_the_kubelet_s_server(cluster),
                cluster.kubernetes_version(),
                async { Ok(tokio::join!(access.is_ready(), tuning::put_first(&node, false)).0) },
            )?;
            Ok((access, version, is_ready))
        };
        let (access, version, is_ready) = recorder.step("connect and taint", name, secure).await?;
        recorder.learn(|environment| environment.kubernetes = Some(format!("v{version}")));

        if plan.topology != Topology::Flat {
            let open = async {
                split::create_gateway(cluster, image).await?;
                split::open_gateway(cluster).await?;
                split::tunnel(cluster, &node).await
            };
            recorder.step("open the gateway", None, open).await?;
        }
        let (recorder, cluster, manifest) = (recorder.clone(), cluster.clone(), materials.network.clone());
        let install = async move {
            // Moved whole, since its client works only while it lives.
            let access = access;
            match manifest {
                Some(manifest) => manifest.install(&access.client, cluster.plan.pod_range).await,
                // Early, so that CoreDNS starts while the workers join.
                None => routed::install(&cluster, &access.client).await,
            }
        };
        let network = tokio::spawn(async move { recorder.step("install the pod network", None, install).await });
        Ok(Made { version, is_ready, network: AbortOnDropHandle::new(network) })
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
