use nodeproof_model::{
    Condition,
    PreflightCheck::{self, *},
};

use super::*;
use crate::preflight::{ControlPlane, Programs, forecast, judge, of_run};

fn judged(yaml: &str, server: &str, worker: [&str; 2], unstable: Option<&str>) -> Condition {
    let [kubelet, kubeadm] = worker.map(|version| version.parse().unwrap());
    let control_plane = ControlPlane { version: server.parse().unwrap(), unstable: unstable.map(str::to_owned) };
    judge(&plan(yaml, |_| {}).unwrap(), "general", &control_plane, Programs { kubelet, kubeadm })
}

#[test]
fn every_check_that_fails_is_reported() {
    const EXACT: &str = "preflight: [ControlPlaneVersionSkew]";
    let cases: [(&str, [&str; 2], &[PreflightCheck]); 8] = [
        ("{}", ["1.35.0"; 2], &[]),
        ("{}", ["1.35.9"; 2], &[]),
        (EXACT, ["1.35.0"; 2], &[]),
        (EXACT, ["1.35.9"; 2], &[ControlPlaneVersionSkew]),
        ("{}", ["1.32.0"; 2], &[KubeadmVersionSkew]),
        ("{}", ["1.31.0", "1.35.0"], &[KubernetesVersionSkew]),
        ("{}", ["1.36.0"; 2], &[KubernetesVersionSkew, KubeadmVersionSkew]),
        (EXACT, ["1.31.0"; 2], &[KubernetesVersionSkew, KubeadmVersionSkew, ControlPlaneVersionSkew]),
    ];
    for (yaml, worker, failed) in cases {
        let condition = judged(yaml, "1.35.0", worker, None);
        assert_eq!((condition.status, condition.failed.as_slice()), (failed.is_empty(), failed), "{worker:?}");
        assert!(failed.iter().all(|check| condition.message.contains(&format!("{check}: "))));
    }
}

#[test]
fn skew_waits_for_a_stable_control_plane_unless_that_check_is_skipped() {
    let failed = |yaml| judged(yaml, "1.33.4", ["1.34.3"; 2], Some("it is being upgraded")).failed;
    assert_eq!(failed("{}"), [ControlPlaneIsStable]);
    assert_eq!(failed("pools: [skipPreflight: ControlPlaneIsStable]"), [KubernetesVersionSkew, KubeadmVersionSkew]);
}

#[test]
fn a_skip_is_recorded_with_what_it_hides() {
    let condition = judged("pools: [skipPreflight: All]", "1.34.3", ["1.33.4"; 2], None);
    assert_eq!(
        (condition.status, condition.reason.as_str(), condition.skipped.len()),
        (true, "PreflightCheckSkipped", 3)
    );
    assert!(
        condition.message.contains("KubeadmVersionSkew was skipped, and would have failed"),
        "{}",
        condition.message
    );
}

#[test]
fn a_forecast_follows_the_steps_and_rises_to_the_run() {
    let yaml = "kubernetes: 1.33\npools: [{name: a}, {name: b, kubernetes: 1.32, count: 0}]
steps: [join: {kubernetes: 1.34}, upgrade: {kubernetes: 1.34}, join: {pool: a}, join: {pool: b}]";
    let forecast = forecast(&plan(yaml, |_| {}).unwrap());
    let seen: Vec<_> = forecast.iter().map(|pool| (pool.step, pool.condition.failed.len())).collect();
    assert_eq!(seen, [(0, 0), (1, 2), (3, 0), (4, 1)]);
    let run = of_run(&forecast.into_iter().map(|pool| pool.condition).collect::<Vec<_>>());
    assert_eq!((run.status, run.pool, run.failed), (false, None, vec![KubernetesVersionSkew, KubeadmVersionSkew]));
}
