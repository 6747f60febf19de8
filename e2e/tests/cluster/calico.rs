//! Real Calico, wherever its manifest and images are at hand.

use anyhow::{Context, Result};
use nodeproof_e2e::Sandbox;
use nodeproof_model::{Cni, Path, Probe, Run, Status};
use serde_json::Value;

use crate::{
    lifecycle::assert_api_fault,
    shared::{Skipped, cells, kubectl, name},
};

const NOT_AT_HAND: &str = "Calico cannot be had";

pub async fn demanding_it_fails_where_auto_would_fall_back() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let pod = "{ containers: [{ name: calico-node, image: 'localhost:1/absent:1' }] }";
    let manifest = format!(
        "{{ apiVersion: apps/v1, kind: DaemonSet, metadata: {{ name: calico-node }}, spec: {{ template: {{ spec: {pod} }} }} }}"
    );
    std::fs::write(sandbox.path("calico.yaml"), manifest)?;
    let run =
        sandbox.probe(&format!("e2e --cni calico --calico-manifest calico.yaml --name {}", name("strict")), 3).await?;
    let error = run.error.unwrap_or_default();
    assert!(error.contains(NOT_AT_HAND) && error.contains("localhost:1/absent:1"), "{error}");
    assert!(run.steps.iter().all(|step| step.name != "create the network"));
    Ok(())
}

/// Runs `e2e` on Calico. Its absence, and nothing else, makes the test a skip.
pub async fn on_calico(sandbox: &Sandbox, flags: &str, code: i32) -> Result<Run> {
    let finished = sandbox.run(&format!("e2e --cni calico --output json {flags}")).await?;
    if finished.code == Some(3) && finished.stdout.contains(NOT_AT_HAND) {
        let advice = "Calico is not at hand; set NODEPROOF_CALICO_MANIFEST and NODEPROOF_IMAGE_ARCHIVE";
        return Err(Skipped(advice.to_owned()).into());
    }
    finished.run(code)
}

pub async fn two_workers_pass_with_vxlan_and_policy() -> Result<()> {
    let (sandbox, name) = (Sandbox::new()?, name("calico"));
    let run = on_calico(&sandbox, &format!("--keep --name {name}"), 0).await?;
    assert_eq!((run.environment.cni, cells(&run, Status::Pass).len()), (Some(Cni::Calico), run.results.len()));
    let policy = &run.result(&run.workers[0].name, Probe::Policy).context("no policy result")?.observations;
    assert_eq!(policy.iter().map(|seen| seen.path).collect::<Vec<_>>(), [Path::PolicyAllowed, Path::PolicyDenied]);

    let pool =
        kubectl(&sandbox, &name, "get ippools.crd.projectcalico.org default-ipv4-ippool -o jsonpath={.spec}").await?;
    let pool: Value = serde_json::from_str(&pool)?;
    assert!(pool["vxlanMode"] == "Always" && pool["cidr"] == run.plan.pod_range.to_string(), "{pool}");
    assert!(!kubectl(&sandbox, &name, "get configmaps -n kube-system -o name").await?.contains("services-endpoint"));
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0).map(drop)
}

pub async fn the_api_fault_is_named() -> Result<()> {
    let flags = format!("--fault api-blocked-for-pods --name {}", name("calico-fault"));
    assert_api_fault(&on_calico(&Sandbox::new()?, &flags, 1).await?);
    Ok(())
}
