//! Real Calico, wherever its manifest and images are at hand.

use anyhow::{Context, Result};
use nodeproof_e2e::Sandbox;
use nodeproof_model::{Cni, Path, Probe, Status};
use serde_json::Value;

use crate::shared::{Healthy, NO_CALICO, cells, kubectl, name, on};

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
    assert!(error.contains(NO_CALICO) && error.contains("localhost:1/absent:1"), "{error}");
    assert!(run.steps.iter().all(|step| step.name != "create the network"));
    Ok(())
}

pub async fn two_workers_pass_with_vxlan_and_policy() -> Result<()> {
    let Healthy { sandbox, run, .. } = on(Cni::Calico).await?;
    assert_eq!((run.environment.cni, cells(run, Status::Pass).len()), (Some(Cni::Calico), run.results.len()));
    let policy = &run.result(&run.workers[0].name, Probe::Policy).context("no policy result")?.observations;
    let paths = [Path::PolicyAllowed, Path::PolicyDenied, Path::PolicyCrossNode, Path::PolicyEgress];
    assert_eq!(paths.map(|path| policy.iter().filter(|seen| seen.path == path).count()), [5, 1, 2, 2]);

    assert!(run.nodes.iter().all(|node| node.network_up_at.is_some_and(|at| at > run.started_at)), "{:?}", run.nodes);

    let pool =
        kubectl(sandbox, &run.cluster, "get ippools.crd.projectcalico.org default-ipv4-ippool -o jsonpath={.spec}")
            .await?;
    let pool: Value = serde_json::from_str(&pool)?;
    assert!(pool["vxlanMode"] == "Always" && pool["cidr"] == run.plan.pod_range.to_string(), "{pool}");
    assert!(
        !kubectl(sandbox, &run.cluster, "get configmaps -n kube-system -o name").await?.contains("services-endpoint")
    );
    Ok(())
}
