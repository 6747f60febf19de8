//! Scales CoreDNS to zero.

use futures::future::try_join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use nodeproof_host::retry;
use nodeproof_verify::taints;

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("dns-down", |at| Box::pin(scale(&at.client, 0))).undone_by(|at| Box::pin(undo(at))).cluster_wide();

/// Brings DNS back on the control plane, where it was while the workers were in quarantine.
async fn undo(at: &Target) -> Result<()> {
    let (client, workers) = (&at.client, at.cluster.plan.worker_names());
    let keep_off = |wanted| {
        try_join_all(workers.iter().map(move |worker| taints::set(client, worker, "nodeproof/repairing", wanted)))
    };
    let scaled = async { keep_off(true).await.and(scale(client, 2).await) }.await;
    keep_off(false).await.and(scaled)
}

async fn scale(client: &Client, replicas: usize) -> Result<()> {
    let deployments = Api::<Deployment>::namespaced(client.clone(), "kube-system");
    deployments
        .patch("coredns", &PatchParams::default(), &Patch::Merge(json!({ "spec": { "replicas": replicas } })))
        .await?;
    let (pods, of_dns) =
        (Api::<Pod>::namespaced(client.clone(), "kube-system"), ListParams::default().labels("k8s-app=kube-dns"));
    retry(LIMIT, "waiting for CoreDNS to be scaled", || async {
        let listed = pods.list(&of_dns).await?;
        let count = listed.iter().filter(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some())).count();
        ensure!(count == replicas, "{count} of its pods are placed");
        Ok(())
    })
    .await
}
