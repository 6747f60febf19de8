//! The rules that have to hold before a worker joins. They are Cluster API's, under its names.

use nodeproof_model::{
    Condition, Plan, PlannedWorker,
    PreflightCheck::{self, *},
    Version,
};
use serde::Serialize;
use strum::VariantArray;

use crate::{changes, versions::MOST_MINORS_BEHIND};

#[derive(Clone, Debug)]
pub struct ControlPlane {
    pub version: Version,
    /// Why it is not stable, if it is not.
    pub unstable: Option<String>,
}

/// The versions of the programs in a worker's image.
#[derive(Clone, Copy, Debug)]
pub struct Programs {
    pub kubelet: Version,
    pub kubeadm: Version,
}

/// Whether the plan or the pool says to skip a check.
pub fn is_skipped(plan: &Plan, pool: &str, check: PreflightCheck) -> bool {
    plan.skip_preflight.contains(&check) || plan.pool(pool).is_some_and(|pool| pool.skip_preflight.contains(&check))
}

/// Makes every check for a pool. Skew is judged only against a stable control plane, whose version holds.
pub fn judge(plan: &Plan, pool: &str, control_plane: &ControlPlane, worker: Programs) -> Condition {
    let applies = |check: &PreflightCheck| *check != ControlPlaneVersionSkew || plan.preflight.contains(check);
    let (skipped, mut made): (Vec<_>, Vec<_>) =
        PreflightCheck::VARIANTS.iter().copied().filter(applies).partition(|check| is_skipped(plan, pool, *check));
    let unsettled = control_plane.unstable.is_some() && made.contains(&ControlPlaneIsStable);
    made.retain(|check| !unsettled || *check == ControlPlaneIsStable);

    let objection = |check: &PreflightCheck| Some((*check, objection(*check, control_plane, worker)?));
    let failures: Vec<(PreflightCheck, String)> = made.iter().filter_map(objection).collect();
    let mut lines: Vec<String> = failures.iter().map(|(check, why)| format!("{check}: {why}.")).collect();
    if unsettled {
        lines.push("Version skew is judged once the control plane is stable.".to_owned());
    } else if failures.is_empty() && !made.is_empty() {
        let (names, server) = (made.iter().map(ToString::to_string).collect::<Vec<_>>(), control_plane.version);
        lines.push(format!("{} passed for a {} worker on a {server} control plane.", names.join(", "), worker.kubelet));
    }
    lines.extend(skipped.iter().map(|check| match objection(check) {
        Some((_, why)) => format!("{check} was skipped, and would have failed: {why}."),
        None => format!("{check} was skipped."),
    }));
    let failed = failures.into_iter().map(|(check, _)| check).collect();
    Condition::preflight(Some(pool), failed, skipped, lines.join("\n"))
}

fn objection(check: PreflightCheck, control_plane: &ControlPlane, worker: Programs) -> Option<String> {
    let (server, Programs { kubelet, kubeadm }) = (control_plane.version, worker);
    match check {
        ControlPlaneIsStable => control_plane.unstable.clone(),
        KubernetesVersionSkew if kubelet.minor > server.minor => {
            Some(format!("kubelet {kubelet} is newer than the control plane's {server}"))
        }
        KubernetesVersionSkew => (server.minor - kubelet.minor > MOST_MINORS_BEHIND).then(|| {
            format!("kubelet {kubelet} is more than {MOST_MINORS_BEHIND} minors behind the control plane's {server}")
        }),
        KubeadmVersionSkew => (kubeadm.minor != server.minor)
            .then(|| format!("kubeadm {kubeadm} is not of the same minor as the control plane's {server}")),
        PreflightCheck::Named(_) => None,
        ControlPlaneVersionSkew => (!server.admits(kubelet) && !kubelet.admits(server))
            .then(|| format!("kubelet {kubelet} is not the control plane's very version, {server}")),
    }
}

/// What the pools' conditions come to for the run.
pub fn of_run(pools: &[Condition]) -> Condition {
    let all = |pick: fn(&Condition) -> &Vec<PreflightCheck>| {
        let named = |check: &PreflightCheck| pools.iter().any(|pool| pick(pool).contains(check));
        PreflightCheck::VARIANTS.iter().copied().filter(named).collect::<Vec<_>>()
    };
    let blocked = pools.iter().filter(|pool| !pool.status).map(|pool| {
        let checks: Vec<String> = pool.failed.iter().map(ToString::to_string).collect();
        format!("Pool {} is blocked by {}.", pool.pool.as_deref().unwrap_or_default(), checks.join(", "))
    });
    let message = blocked.reduce(|a, b| format!("{a} {b}")).unwrap_or_else(|| "No pool is blocked.".to_owned());
    Condition::preflight(None, all(|pool| &pool.failed), all(|pool| &pool.skipped), message)
}

/// What preflight would say of one pool's workers, going by the declared versions.
#[derive(Debug, Serialize)]
pub struct Forecast {
    /// The number of the scenario's step that joins them. 0 is the cluster's creation.
    pub step: usize,
    #[serde(flatten)]
    pub condition: Condition,
}

pub fn forecast(plan: &Plan) -> Vec<Forecast> {
    let of = |plan: &Plan, step, workers: &[PlannedWorker]| {
        let control_plane = ControlPlane { version: plan.kubernetes, unstable: None };
        let pools = workers.chunk_by(|a, b| a.pool == b.pool).filter_map(<[_]>::first).map(|worker| {
            let programs = Programs { kubelet: worker.kubernetes, kubeadm: worker.kubernetes };
            Forecast { step, condition: judge(plan, &worker.pool, &control_plane, programs) }
        });
        pools.collect::<Vec<_>>()
    };
    let (mut forecasts, mut later) = (of(plan, 0, &plan.workers), plan.clone());
    for (change, step) in plan.steps.iter().zip(1..) {
        let added = changes::apply(&mut later, change).unwrap_or_default();
        forecasts.extend(of(&later, step, &added));
    }
    forecasts
}
