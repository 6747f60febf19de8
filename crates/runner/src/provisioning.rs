//! From materials to a cluster whose workers have joined.

use std::path::Path;

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use nodeproof_model::{ErrorKind, PlannedWorker, Topology};
use nodeproof_provision::{
    ApiAccess, Cluster, Node, images, network, routed, split, taints,
    worker::{self, FailedJoin, Invitation},
};

use crate::{Context, materials::Materials, proof::Absent, recorder::Recorder, sabotage};

pub(crate) struct Builder<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub cluster: &'a Cluster,
    pub materials: &'a Materials,
    pub directory: &'a Path,
}

impl Builder<'_> {
    /// Also gives the workers whose join failed. That is a finding about them, not a failure of ours.
    pub async fn build(&self) -> Result<(ApiAccess, Vec<Absent>)> {
        let (recorder, cluster, plan) = (self.recorder, self.cluster, &self.cluster.plan);
        let create = async {
            cluster.check_names_are_free().await?;
            network::create(cluster).await
        };
        let ranges = recorder.step("create the network", None, create).await?;
        recorder.learn(|environment| environment.node_ranges = ranges);

        // Workers boot while kind works, and join only after it has exited.
        let workers = try_join_all(plan.workers.iter().map(|worker| self.boot(worker)));
        let (access, _) = tokio::try_join!(self.control_plane(), workers)?;
        if let Topology::Split { exposure } = plan.topology {
            let open = async {
                split::start_gateway(cluster, self.image(plan.kubernetes)?).await?;
                split::expose(cluster, exposure).await
            };
            recorder.step("open the gateway", None, open).await?;
        }
        let install = async {
            match &self.materials.calico {
                Some(manifest) => manifest.clone().install(&access.client, plan.pod_range).await,
                // Early, so that CoreDNS starts while the workers join.
                None => routed::install(cluster, &access.client, &[plan.control_plane()]).await,
            }
        };
        recorder.step("install the pod network", None, install).await?;

        let joins = try_join_all(plan.workers.iter().map(|worker| self.join(&access, worker))).await?;
        let absent: Vec<Absent> = joins.into_iter().flatten().collect();

        if self.materials.calico.is_none() {
            let mut nodes = plan.node_names();
            nodes.retain(|node| absent.iter().all(|absent| absent.node != *node));
            recorder.step("route the workers' pods", None, routed::install(cluster, &access.client, &nodes)).await?;
        }
        Ok((access, absent))
    }

    fn image(&self, version: nodeproof_model::Version) -> Result<&String> {
        self.materials.node_images.get(&version).with_context(|| format!("there is no image of Kubernetes {version}"))
    }

    async fn control_plane(&self) -> Result<ApiAccess> {
        let (recorder, cluster, plan, node) =
            (self.recorder, self.cluster, &self.cluster.plan, self.cluster.control_plane());
        let name = Some(node.name.as_str());
        let create = self.materials.kind.create(cluster, self.image(plan.kubernetes)?, self.directory);
        recorder.step("create with kind", name, create).await?;
        self.equip(&node).await?;

        let secure = async {
            let access = cluster.dial().await?;
            taints::restore_control_plane(&access.client, &node.name).await?;
            worker::revoke_kind_token(&access.client).await?;
            let version = cluster.kubernetes_version().await?;
            recorder.learn(|environment| environment.kubernetes = Some(format!("v{version}")));
            Ok(access)
        };
        let access = recorder.step("connect and taint", name, secure).await?;
        Ok(access)
    }

    async fn boot(&self, worker: &PlannedWorker) -> Result<()> {
        let boot = worker::boot(self.cluster, &worker.name, self.image(worker.kubernetes)?);
        self.equip(&self.recorder.step("boot", Some(&worker.name), boot).await?).await
    }

    async fn equip(&self, node: &Node) -> Result<()> {
        let equip = async {
            network::contain_services(self.cluster, node).await?;
            tokio::try_join!(self.context.agent.install(node), images::load_files(node, &self.materials.archives))
                .map(drop)
        };
        self.recorder.step("load images", Some(&node.name), equip).await
    }

    async fn join(&self, access: &ApiAccess, worker: &PlannedWorker) -> Result<Option<Absent>> {
        let (cluster, name) = (self.cluster, Some(worker.name.as_str()));
        if self.image(worker.kubernetes)? != self.image(cluster.plan.kubernetes)? {
            let (from, to) = (cluster.control_plane(), cluster.engine.node(&worker.name));
            // A failure is on record as this step's. The node may still pull the image, or the probes will say.
            let _ = self.recorder.step("copy kube-proxy's image", name, images::share_kube_proxy(&from, &to)).await;
        }
        let invitation =
            self.recorder.step("get a token", name, Invitation::issue(cluster, &access.client, &worker.name)).await?;
        let faults =
            cluster.plan.faults.iter().filter(|fault| fault.code.strikes_at_join() && fault.node == worker.name);
        sabotage::inject(self.context, self.recorder, cluster, &access.client, faults).await?;

        let step = self.recorder.begin("join", name);
        let joined = invitation.join(cluster, &access.client, worker).await;
        let Ok(Some(FailedJoin { error, token })) = joined else {
            self.recorder.end(step, &joined);
            return joined.map(|_| None).with_context(|| format!("joining {}", worker.name));
        };
        let absent = Absent {
            node: worker.name.clone(),
            error: ErrorKind::NotReady.error(format!("{error:#}")),
            token: Some(token),
        };
        self.recorder.end(step, &Err::<(), _>(error));
        Ok(Some(absent))
    }
}
