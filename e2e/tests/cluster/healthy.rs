//! Healthy clusters on which a careless probe would raise a false alarm.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::{discovery::v1::EndpointSlice, storage::v1::StorageClass};
use kube::Api;
use nodeproof_host::retry;
use nodeproof_model::{Path, Probe, Status};
use nodeproof_probe::{CancellationToken, Prober};
use serde_json::json;

use crate::{
    library::{open_namespaces, options},
    shared::{Healthy, cells, healthy, kubectl},
};

/// BusyBox's resolver fails this name on a healthy cluster.
pub async fn a_partly_qualified_name_resolves() -> Result<()> {
    let run = healthy().await?.check("--only dns --resolve kubernetes.default.svc", 0).await?;
    let lookups = &run.result(&run.workers[0].name, Probe::Dns).context("no dns")?.observations;
    let answer = lookups.iter().find(|seen| seen.path == Path::DnsOutside).and_then(|seen| seen.answer.as_deref());
    let first = run.plan.service_range.hosts().next().context("the Service range is empty")?;
    assert_eq!(answer, Some(format!("kubernetes.default.svc.cluster.local. is {first}").as_str()));
    Ok(())
}

async fn set_sync_period(healthy: &Healthy, from: &str, to: &str) -> Result<()> {
    let (sandbox, cluster) = (&healthy.sandbox, &healthy.run.cluster);
    let config = kubectl(sandbox, cluster, "-n kube-system get configmap kube-proxy -o json").await?;
    let changed = config.replace(&format!("minSyncPeriod: {from}"), &format!("minSyncPeriod: {to}"));
    assert_ne!(changed, config);
    std::fs::write(sandbox.path("proxy.json"), changed)?;
    kubectl(sandbox, cluster, "replace -f proxy.json").await?;
    kubectl(sandbox, cluster, "-n kube-system delete pods -l k8s-app=kube-proxy").await?;
    kubectl(sandbox, cluster, "-n kube-system rollout status daemonset kube-proxy --timeout 120s").await.map(drop)
}

pub async fn a_slow_kube_proxy_is_waited_for() -> Result<()> {
    let healthy = healthy().await?;
    set_sync_period(healthy, "1s", "10s").await?;
    let run = healthy.check("--only service", 0).await;
    set_sync_period(healthy, "10s", "1s").await?;
    assert!(cells(&run?, Status::Pass).contains(&"worker/service".to_owned()));
    Ok(())
}

/// As on a node that loses its cores just after its pods have started.
pub async fn a_slow_exec_is_waited_for() -> Result<()> {
    let healthy = healthy().await?;
    let node = healthy.cluster.engine.node(&healthy.run.workers[0].name);
    let slow = r#"#!/bin/sh
        case " $* " in *" exec "*) sleep 12;; esac
        exec /kind/runc "$@""#;
    let put_in_place = r#"runc=$(command -v runc) && cp "$runc" /kind/runc
        echo "$1" >/kind/slow-runc && chmod +x /kind/slow-runc && mount --bind /kind/slow-runc "$runc""#;
    node.run(&["sh", "-ec", put_in_place, "sh", slow]).await?;
    let run = healthy.check("--only kubelet", 0).await;
    node.run(&["sh", "-ec", r#"umount -l "$(command -v runc)""#]).await?;

    let run = run?;
    let seen = &run.result(&node.name, Probe::Kubelet).context("no kubelet")?.observations;
    assert!(seen.iter().any(|seen| seen.path == Path::Exec && seen.worked() && seen.elapsed_ms >= 12_000), "{seen:?}");
    Ok(())
}

pub async fn a_namespace_with_no_service_account_yet_is_no_obstacle() -> Result<()> {
    let healthy = healthy().await?;
    let prepared = Prober::new(healthy.access.client.clone(), options(healthy, Probe::Api).await?).prepare().await;
    let node = healthy.cluster.control_plane();
    let manager = node.run(&["pgrep", "-x", "kube-controller"]).await?;
    node.run(&["kill", "-STOP", manager.trim()]).await?;
    let resume = async {
        tokio::time::sleep(Duration::from_secs(5)).await;
        node.run(&["kill", "-CONT", manager.trim()]).await
    };
    let never = CancellationToken::new();
    let (report, resumed) = tokio::join!(prepared.probe(&never), resume);
    assert!(report.is_clean(), "{report:?}");
    resumed.map(drop)
}

pub async fn a_claim_of_a_class_that_waits_for_a_node_binds() -> Result<()> {
    let Healthy { run, access, .. } = healthy().await?;
    let class = Api::<StorageClass>::all(access.client.clone()).get("standard").await?;
    assert_eq!(class.volume_binding_mode.as_deref(), Some("WaitForFirstConsumer"));
    assert!(cells(run, Status::Pass).contains(&"worker/storage".to_owned()));
    Ok(())
}

pub async fn a_stale_endpoint_slice_is_not_trusted() -> Result<()> {
    let healthy = healthy().await?;
    let plant = async {
        let opened = || async { open_namespaces(healthy).await?.pop().context("there is none") };
        let namespace = retry(Duration::from_secs(120), "waiting for the probes' namespace", opened).await?;
        // An address of the pod range that no node has, so packets for it go nowhere.
        let dead = healthy.run.plan.pod_range.hosts().next_back();
        let slice = serde_json::from_value(json!({
            "metadata": { "name": "stale", "labels": { "kubernetes.io/service-name": "server-0" } },
            "addressType": "IPv4",
            "ports": [{ "name": "tcp", "port": 8080 }],
            "endpoints": [{ "addresses": [dead], "conditions": { "ready": true } }],
        }))?;
        anyhow::Ok(
            Api::<EndpointSlice>::namespaced(healthy.access.client.clone(), &namespace)
                .create(&Default::default(), &slice)
                .await?,
        )
    };
    let (run, _) = tokio::try_join!(healthy.check("--only service", 0), plant)?;
    assert!(cells(&run, Status::Pass).contains(&"worker/service".to_owned()));
    Ok(())
}
