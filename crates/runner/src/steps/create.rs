//! From materials to a control plane with a pod network, and its first workers.

use std::sync::Arc;

use anyhow::Result;
use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, Shared, try_join_all},
};
use nodeproof_model::{CONTROL_PLANE_ROLE, Topology, Verdict, Version};
use nodeproof_plan::preflight::{self, ControlPlane};
use nodeproof_provision::{
    Manifest,
    cluster::{control_plane, kind::await_untainted, power, tuning, worker},
    inspect::evidence,
    network::{bridge, routed, split},
};
use nodeproof_verify::{Interrupted, explained, taints};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::steps::{
    boot,
    join::{self, Begun},
    materials::{Materials, NodeImages},
    prove::{Ask, serve_outside},
    session::Session,
};

/// Makes the control plane, and then joins and proves the plan's workers.
pub(crate) async fn create(
    session: &mut Session<'_>,
    materials: &Materials,
    config: &Value,
    ask: Ask,
) -> Result<Verdict> {
    session.state.network_images = materials.network.iter().flat_map(Manifest::images).collect();
    session.save()?;
    let (node, early) = (session.cluster.control_plane(), may_boot_early(session, &materials.node_images)?);
    let made = session.context.interruptible(make_control_plane(session, materials, config, early)).await;
    if made.as_ref().is_err_and(|error| !error.is::<Interrupted>()) && node.is_running().await.unwrap_or(false) {
        session.recorder.collected(&evidence::of_node(&node).await);
    }
    let ((version, begun), plan) = (made?, &mut session.cluster.plan);
    plan.pools.iter_mut().filter(|pool| pool.kubernetes == plan.kubernetes).for_each(|pool| pool.kubernetes = version);
    plan.kubernetes = version;
    let workers = plan.workers.clone();
    join::admit_and_prove(session, workers, &materials.node_images, begun, ask).await
}

/// The workers whose skew, going by the images, preflight will allow. Its look at the live cluster gates their join.
fn may_boot_early(session: &Session<'_>, images: &NodeImages) -> Result<Vec<String>> {
    let (plan, mut names) = (&session.cluster.plan, Vec::new());
    let server = ControlPlane { version: images.of(plan.kubernetes)?.programs.kubeadm, unstable: None };
    // Workers take their containerd configuration from the control plane once kind has patched it.
    for worker in plan.workers.iter().filter(|_| !plan.patches_containerd) {
        let allowed = preflight::judge(plan, &worker.pool, &server, images.of_worker(plan, worker)?.programs).status;
        names.extend(allowed.then(|| worker.name.clone()));
    }
    Ok(names)
}

/// kind goes on by itself for as long as any clone of this lives.
fn start_kind(
    session: &Session<'_>,
    materials: &Materials,
    config: &Value,
    image: &str,
) -> Shared<BoxFuture<'static, Result<(), String>>> {
    let (recorder, cluster, kind) = (session.recorder.clone(), session.cluster.clone(), materials.kind.clone());
    let (config, image, directory) = (config.clone(), image.to_owned(), session.claim.directory().to_owned());
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let create = kind.create(&cluster, &config, &image, &directory);
        recorder.step("create with kind", Some(&cluster.plan.control_plane()), create).await
    }));
    async { task.await? }.map_err(|error| explained(&error)).boxed().shared()
}

async fn make_control_plane(
    session: &Session<'_>,
    materials: &Materials,
    config: &Value,
    early: Vec<String>,
) -> Result<(Version, Begun)> {
    let (recorder, cluster, plan) = (session.recorder, &session.cluster, &session.cluster.plan);
    let create = async {
        cluster.check_names_are_free().await?;
        bridge::create(cluster).await
    };
    recorder.step("create the network", None, create).await?;

    let (node, image) = (cluster.control_plane(), &materials.node_images.of(plan.kubernetes)?.reference);
    let name = Some(node.name.as_str());
    let kind = start_kind(session, materials, config, image);
    let has_ended = || kind.clone().map_err(anyhow::Error::msg);
    let dialled = if plan.patches_containerd {
        has_ended().await?;
        boot::equip(session, &node).await.map(|()| None)?
    } else {
        // kubeadm spends much of its time waiting. The control plane's own boot is left both cores.
        let meanwhile = async {
            power::await_first_boot(&node).await?;
            tuning::put_first(&node, true).await;
            let booted = plan.workers.iter().filter(|worker| early.contains(&worker.name));
            let workers = try_join_all(booted.map(|worker| boot::boot(session, worker, &materials.node_images)));
            // If the last fails, the proof tries again, and says why.
            let outside = serve_outside(session, &plan.probes).map(Ok);
            tokio::try_join!(boot::equip(session, &node), workers, outside).map(drop)
        };
        // Where both fail, kind has more to say.
        let meanwhile = meanwhile.or_else(async |error| has_ended().await.and(Err(error)));
        tokio::select! {
            Err(error) = has_ended() => return Err(error),
            rest = meanwhile => rest?,
        }
        tokio::select! {
            ended = has_ended() => ended.map(|()| None)?,
            Ok(access) = await_untainted(cluster) => Some(access),
        }
    };
    let secure = async {
        let access = match dialled {
            Some(access) => access,
            None => cluster.dial().await?,
        };
        let (.., version, is_ready) = tokio::try_join!(
            // kind takes it off a control plane that has no workers of kind's own.
            taints::set(&access.client, &node.name, CONTROL_PLANE_ROLE, true),
            worker::revoke_kind_token(&access.client),
            tuning::hasten_dns(&access.client),
            control_plane::name_the_kubelet_s_server(cluster),
            cluster.kubernetes_version(),
            async { Ok(tokio::join!(access.is_ready(), tuning::put_first(&node, false)).0) },
        )?;
        Ok((Arc::new(access), version, is_ready))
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
    let shared = Arc::clone(&access);
    let install = async move {
        // The last thing that kind applies may have CoreDNS's settings in it. A manifest's network takes longer than that.
        let (ranges, has_ended) = (cluster.plan.pod_ranges(), kind.map_err(anyhow::Error::msg));
        match manifest {
            Some(manifest) => tokio::try_join!(has_ended, manifest.install(&access.client, &ranges)).map(drop),
            // Early, so that CoreDNS starts while the workers join.
            None => has_ended.and_then(|()| routed::install(&cluster, &access.client)).await,
        }
    };
    let network = tokio::spawn(async move { recorder.step("install the pod network", None, install).await });
    let seen = is_ready.then_some(ControlPlane { version, unstable: None });
    Ok((version, Begun { seen, early, access: Some(shared), network: Some(AbortOnDropHandle::new(network)) }))
}
