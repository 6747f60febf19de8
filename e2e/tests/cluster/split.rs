//! Workers on a network of their own. These run on Calico where it is at hand, and else on the routed network.

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, finish, in_package};
use nodeproof_host::Home;
use nodeproof_model::{Path, Run, Status, Verdict};
use nodeproof_provision::inspect::reachability;
use nodeproof_runner::Opened;

use crate::{
    faults::record_as,
    shared::{causes, cells, healthy, name},
};

/// Runs a scenario, shows that the gateway is the only way between its networks, and removes it.
async fn run(scenario: &str, code: i32, reachable: bool) -> Result<Run> {
    let (healthy, sandbox, name) = (healthy().await?, Sandbox::new()?, name(scenario));
    let before = healthy.inventory().await?;
    let mut e2e = sandbox.command(&format!("e2e --keep --output json --name {name}"))?;
    let run = finish(e2e.arg(in_package(&format!("{scenario}.yaml"))).spawn()?, "").await?.run(code)?;
    record_as(&sandbox, &run, scenario)?;

    let opened = Opened::named(&Home::locate()?, &name).await?;
    let (cluster, ranges) = (&opened.cluster, &run.environment.node_ranges);
    let (worker, server) = (cluster.engine.node(&run.workers[0].name), cluster.control_plane().address().await?);
    assert!(ranges[0].contains(&server) && ranges[1].contains(&worker.address().await?));
    assert_eq!(
        reachability::api_endpoints(&cluster.dial().await?.client).await?,
        [(server, 6443).into()],
        "the advertised address is unchanged"
    );

    let reaches = async || {
        anyhow::Ok(reachability::connect(&worker, Path::NodeToApiEndpoint, (server, 6443).into()).await?.worked())
    };
    assert_eq!(reaches().await?, reachable);
    cluster.engine.node(&cluster.gateway_name()).run(&["sysctl", "-w", "net.ipv4.ip_forward=0"]).await?;
    worker.run(&["sh", "-c", "ip link delete eth-gateway || true"]).await?;
    assert!(!reaches().await?, "there is a direct path");
    opened.close().await?;

    sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    assert_eq!(healthy.inventory().await?, before);
    Ok(run)
}

pub async fn full_exposure_proves_the_workers() -> Result<()> {
    let run = run("split", 0, true).await?;
    let passed = cells(&run, Status::Pass);
    for cell in ["worker/api", "worker/dns", "worker/pod-network", "worker2/service", "worker2/kubelet"] {
        passed.iter().find(|one| *one == cell).context(cell)?;
    }
    assert!(run.workers.iter().all(|worker| worker.released));
    Ok(())
}

pub async fn join_only_exposure_is_an_unroutable_endpoint() -> Result<()> {
    let run = run("split-join-only", 1, false).await?;
    assert_eq!(causes(&run), ["api-endpoint-unroutable@control-plane"], "{:#?}", run.causes);
    assert_eq!(run.steps.iter().filter(|step| step.name == "join" && step.error.is_none()).count(), 2);
    assert!(run.workers.iter().all(|worker| worker.verdict == Verdict::Blocked && !worker.released));
    Ok(())
}
