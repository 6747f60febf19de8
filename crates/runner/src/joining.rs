//! New workers: preflight, then their containers, their joins and their proof.

use anyhow::{Context as _, Result};
use futures::future::{join_all, try_join_all};
use nodeproof_model::{ErrorKind, Join, PlannedWorker, PreflightCheck::ControlPlaneIsStable, Step, Topology, Verdict};
use nodeproof_plan::{
    changes,
    preflight::{ControlPlane, is_skipped},
};
use nodeproof_provision::{
    calico, explained, images, routed, split,
    worker::{self, FailedJoin, Invitation},
};

use crate::{
    materials::NodeImages,
    preflight,
    proof::{Absent, Ask},
    session::Session,
};

impl Session<'_> {
    /// Adds workers to the cluster. `seen` is how the control plane stands, if it has been waited for already.
    pub async fn grow(&mut self, join: &Join, seen: Option<ControlPlane>, ask: Ask) -> Result<Verdict> {
        let mut plan = self.cluster.plan.clone();
        let workers = changes::join(&mut plan, join)?;
        let versions = workers.iter().map(|worker| worker.kubernetes);
        let (quartermaster, choice) = (self.quartermaster(), &plan.node_image);
        let images = self.recorder.step("get node images", None, quartermaster.node_images(choice, versions));
        let images = self.context.interruptible(images).await?;
        self.cluster.plan = plan;
        self.replan(workers.iter().map(|worker| worker.name.clone()).collect());
        self.admit_and_prove(workers, &images, seen, ask).await
    }

    /// `workers` are in the plan already. Those that do not get a container are taken out of it again.
    pub async fn admit_and_prove(
        &mut self,
        workers: Vec<PlannedWorker>,
        images: &NodeImages,
        seen: Option<ControlPlane>,
        mut ask: Ask,
    ) -> Result<Verdict> {
        let admitted = self.context.interruptible(self.preflight(&workers, images, seen)).await;
        let refused = workers.iter().filter(|worker| !admitted.iter().flatten().any(|one| one == *worker));
        let refused: Vec<String> = refused.map(|worker| worker.name.clone()).collect();
        self.cluster.plan.leave_out(&refused);
        let admitted = admitted?;
        for name in self.early.iter().filter(|name| refused.contains(name)) {
            self.cluster.remove_container(name).await?;
        }
        self.state.joining = admitted.iter().map(|worker| worker.name.clone()).collect();
        self.save()?;
        let installing = futures::future::OptionFuture::from(self.installing.take());
        let join = async {
            let installed = async { installing.await.map_or(Ok(()), |ended| ended?) };
            self.join_all(&admitted, images, installed).await
        };
        match self.context.interruptible(join).await {
            Ok(absent) => ask.absent.extend(absent),
            Err(error) if self.state.kept => return self.withdraw().await.and(Err(error)),
            Err(error) => return Err(error),
        }
        (self.state.complete, self.state.joining, self.early) = (true, Vec::new(), Vec::new());
        self.save()?;

        ask.workers.extend(admitted.iter().map(|worker| worker.name.clone()));
        ask.faults.retain(|fault| self.cluster.plan.node_names().contains(&fault.node));
        let verdict = if ask.workers.is_empty() { Verdict::Blocked } else { self.prove(ask).await? };
        Ok(if verdict == Verdict::Pass && admitted.len() < workers.len() { Verdict::Blocked } else { verdict })
    }

    async fn preflight(
        &self,
        workers: &[PlannedWorker],
        images: &NodeImages,
        seen: Option<ControlPlane>,
    ) -> Result<Vec<PlannedWorker>> {
        let (cluster, plan) = (&self.cluster, &self.cluster.plan);
        let judge = async {
            let seen = match seen {
                Some(seen) => seen,
                None if workers.iter().all(|worker| is_skipped(plan, &worker.pool, ControlPlaneIsStable)) => {
                    preflight::look(cluster).await
                }
                None => {
                    preflight::await_stable(self.recorder, plan, async || Ok((preflight::look(cluster).await, ())))
                        .await?
                        .0
                }
            };
            preflight::admit(self.recorder, plan, &seen, workers, |version| Ok(images.of(version)?.programs))
        };
        self.recorder.step("preflight", None, judge).await
    }

    /// Leaves a kept cluster as it was before a join that was cut short.
    pub async fn withdraw(&mut self) -> Result<()> {
        let workers = self.state.joining.clone();
        let remove = async {
            let access = self.cluster.dial().await;
            let client = access.as_ref().ok().map(|access| &access.client);
            join_all(workers.iter().map(|it| worker::remove(&self.cluster, client, it)))
                .await
                .into_iter()
                .collect::<Result<()>>()
        };
        self.recorder.step("remove the new workers", None, remove).await?;
        self.state.joining.clear();
        self.cluster.plan.leave_out(&workers);
        self.save()
    }

    /// Gives the workers whose join failed. That is a finding about them, not a failure of ours.
    async fn join_all(
        &self,
        workers: &[PlannedWorker],
        images: &NodeImages,
        installed: impl Future<Output = Result<()>>,
    ) -> Result<Vec<Absent>> {
        if workers.is_empty() {
            return installed.await.map(|()| Vec::new());
        }
        let access = self.cluster.dial().await?;
        if self.has_calico() && self.state.complete {
            // Docker hands a stopped node's address out again, and calico-node will not start on one that a Node holds.
            let running = self.cluster.running_nodes().await?;
            for name in
                self.cluster.plan.worker_names().iter().filter(|name| running.iter().all(|it| it.name != **name))
            {
                calico::forget_address(&access.client, name).await?;
            }
        }
        let joins = try_join_all(workers.iter().map(async |worker| {
            if !self.early.contains(&worker.name) {
                self.boot(worker, images).await?;
            }
            self.connect_up(worker, images).await?;
            self.join(&access.client, worker).await
        }));
        let absent = tokio::try_join!(joins, installed)?.0.into_iter().flatten().collect();
        if self.is_routed() {
            self.recorder.step(Step::ROUTE, None, routed::install(&self.cluster, &access.client)).await?;
        }
        Ok(absent)
    }

    pub async fn boot(&self, worker: &PlannedWorker, images: &NodeImages) -> Result<()> {
        let (cluster, name) = (&self.cluster, Some(worker.name.as_str()));
        let boot = async {
            let node = worker::boot(cluster, &worker.name, &images.of(worker.kubernetes)?.reference).await?;
            if cluster.plan.patches_containerd {
                worker::adopt_containerd_config(cluster, &node).await?;
            }
            Ok(node)
        };
        let node = self.recorder.step(Step::BOOT, name, boot).await?;
        self.equip(&node).await
    }

    /// Gives a booted worker what it needs from the control plane's side.
    async fn connect_up(&self, worker: &PlannedWorker, images: &NodeImages) -> Result<()> {
        let (cluster, name, node) = (&self.cluster, Some(worker.name.as_str()), self.cluster.engine.node(&worker.name));
        if images.of(worker.kubernetes)?.programs.kubelet != cluster.plan.kubernetes {
            // A failure is on record as this step's. The node may still pull the images, or the probes will say.
            let _ = self
                .recorder
                .step("copy the add-ons' images", name, images::share(&cluster.control_plane(), &node, images::ADD_ONS))
                .await;
        }
        if cluster.plan.topology != Topology::Flat {
            let connect = async {
                split::check_apart(cluster, &node).await?;
                split::tunnel(cluster, &node).await
            };
            self.recorder.step("connect to the gateway", name, connect).await?;
        }
        Ok(())
    }

    async fn join(&self, client: &kube::Client, worker: &PlannedWorker) -> Result<Option<Absent>> {
        let (cluster, name) = (&self.cluster, Some(worker.name.as_str()));
        let invitation =
            self.recorder.step("get a token", name, Invitation::issue(cluster, client, &worker.name)).await?;
        let faults =
            cluster.plan.faults.iter().filter(|fault| fault.code.strikes_at_join() && fault.node == worker.name);
        self.inject(client, faults).await?;

        let step = self.recorder.begin(Step::JOIN, name);
        let (error, token) = match invitation.join(cluster, client, worker).await {
            Ok(Some(FailedJoin { error, token })) => (Some(error), Some(token)),
            Ok(None) => (worker::label(&cluster.plan, client, worker).await.err(), None),
            failed => {
                self.recorder.end(step, &failed);
                return failed.map(|_| None).with_context(|| format!("joining {}", worker.name));
            }
        };
        let failure = error.as_ref().map(|error| ErrorKind::NotReady.error(explained(error)));
        self.recorder.end(step, &error.map_or(Ok(()), Err));
        Ok(failure.map(|failure| Absent { token, ..Absent::not_joined(&worker.name, failure) }))
    }
}
