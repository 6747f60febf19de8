//! Restarts on new addresses, and the two faults that only they bring out.

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, finish, in_package};
use nodeproof_model::{Cni, Path, Probe, Run, Status, Verdict};

use crate::{
    faults::record_as,
    own_work::{has_image, nodes_by, write_image},
    shared::{causes, cells, kubectl, name, on},
};

/// The flags of each restart to test, and the nodes that it has to move.
pub const CASES: [(&str, &str, &[&str]); 4] = [
    ("the_control_plane_alone", "--rotate-ip --node control-plane", &["control-plane"]),
    ("a_worker_alone", "--rotate-ip --node worker", &["worker"]),
    ("two_workers_swap", "--swap-ips", &["worker", "worker2"]),
    ("all_nodes", "--rotate-ip", &["control-plane", "worker", "worker2"]),
];

pub async fn is_survived(cni: Cni, flags: &str, moved: &[&str]) -> Result<()> {
    let healthy = on(cni).await?;
    let (sandbox, cluster) = (&healthy.sandbox, &healthy.run.cluster);
    let addresses = async || {
        let listed = "get nodes -o jsonpath={.items[*].status.addresses[?(@.type==\"InternalIP\")].address}";
        anyhow::Ok(kubectl(sandbox, cluster, listed).await?.split(' ').map(str::to_owned).collect::<Vec<_>>())
    };
    let exported = sandbox.run(&format!("kubeconfig --cluster {cluster}")).await?.expect(0)?;
    let image = write_image(sandbox, &format!("survivor-{}", moved.join("-")))?;
    sandbox.run(&format!("load --cluster {cluster} image.tar")).await?.expect(0)?;

    let before = addresses().await?;
    let run = sandbox.probe(&format!("restart --cluster {cluster} {flags}"), 0).await?;
    let (after, restart) = (addresses().await?, run.restarts.first().context("no restart is on record")?);

    assert_eq!(restart.nodes.iter().map(|node| run.short_name(&node.name)).collect::<Vec<_>>(), moved);
    for ((node, before), after) in run.plan.node_names().iter().zip(&before).zip(&after) {
        let recorded =
            restart.nodes.iter().find(|one| one.name == *node).map(|one| format!("{} {}", one.before, one.after));
        assert_eq!(recorded, (before != after).then(|| format!("{before} {after}")), "{node}");
        assert!(has_image(sandbox, cluster, node, &image).await?, "{node}");
    }
    let swapped = (&before[1], &before[2]) == (&after[2], &after[1]);
    assert_eq!(swapped, flags.contains("swap"));
    assert!(restart.recovered_ms.is_some_and(|millis| millis > 0));
    assert!(cells(&run, Status::Pass).contains(&"worker2/service".to_owned()));

    let server = &run.result(&run.plan.control_plane(), Probe::Restart).context("nothing was asserted")?.observations;
    for path in [Path::Advertised, Path::Certificate, Path::ApiEndpoint] {
        let answer = server.iter().find(|seen| seen.path == path).and_then(|seen| seen.answer.as_ref());
        assert!(answer.is_some_and(|answer| answer.contains(&after[0])), "{path}: {answer:?}");
    }
    assert!(nodes_by(&exported).await?.contains("worker2"));
    Ok(())
}

pub async fn every_stored_client_dials_by_name() -> Result<()> {
    let healthy = on(Cni::Routed).await?;
    let (plan, cluster) = (&healthy.run.plan, &healthy.cluster);
    let mut configs = vec![cluster.control_plane().run(&["grep", "server:", "/etc/kubernetes/admin.conf"]).await?];
    for node in plan.node_names().iter().map(|name| cluster.engine.node(name)) {
        configs.push(node.run(&["grep", "server:", "/etc/kubernetes/kubelet.conf"]).await?);
        assert!(node.run(&["cat", "/kind/kubeadm.conf"]).await?.contains(&format!("{}:6443", plan.control_plane())));
    }
    for map in ["-n kube-system get configmap kube-proxy", "-n kube-public get configmap cluster-info"] {
        configs.push(kubectl(&healthy.sandbox, &plan.cluster, &format!("{map} -o yaml")).await?);
    }
    let wanted = format!("server: https://{}:6443", plan.control_plane());
    configs.iter().for_each(|config| assert!(config.contains(&wanted), "{config}"));
    Ok(())
}

/// Gives what failed on the control plane.
async fn caught(code: &str) -> Result<Vec<String>> {
    let sandbox = Sandbox::new()?;
    let mut e2e = sandbox.command(&format!("e2e --output json --name {}", name(code)))?;
    let run: Run = finish(e2e.arg(in_package(&format!("{code}.yaml"))).spawn()?, "").await?.run(0)?;
    record_as(&sandbox, &run, code)?;
    assert_eq!(causes(&run), [format!("{code}@control-plane")], "{:#?}", run.causes);
    assert_eq!(
        (run.verdict, run.workers[0].verdict, run.restarts[0].recovered_ms),
        (Verdict::Fail, Verdict::Blocked, None)
    );
    let dns = run.results.iter().filter(|result| result.node == run.workers[0].name && result.probe == Probe::Dns);
    assert_eq!(
        dns.map(|result| (result.stage, result.status)).collect::<Vec<_>>(),
        [(0, Status::Pass), (1, Status::Blocked)]
    );

    let server = &run.result(&run.plan.control_plane(), Probe::Restart).context("nothing was asserted")?.observations;
    Ok(server.iter().filter(|seen| !seen.worked()).map(|seen| seen.target.replace(&run.cluster, "c")).collect())
}

pub async fn a_missing_kubeadm_conf_is_caught() -> Result<()> {
    let failed = caught("kubeadm-conf-missing").await?;
    // kind's restart policy tries again, so either the boot or the API server is what is seen to fail.
    assert!(failed.len() == 2 && failed.contains(&"/kind/kubeadm.conf".to_owned()), "{failed:?}");
    Ok(())
}

pub async fn an_endpoint_pinned_to_an_address_is_caught() -> Result<()> {
    let wanted =
        ["/etc/kubernetes/admin.conf", "ConfigMap kube-system/kube-proxy", "ConfigMap kube-public/cluster-info"];
    assert_eq!(caught("endpoint-pinned-to-ip").await?, wanted);
    Ok(())
}

pub async fn a_control_plane_that_does_not_come_back_is_blamed() -> Result<()> {
    let healthy = on(Cni::Routed).await?;
    healthy.cluster.control_plane().run(&["rm", "/kind/kubeadm.conf"]).await?;
    let line = format!("restart --cluster {} --rotate-ip --node control-plane", healthy.run.cluster);
    let run = healthy.sandbox.probe(&line, 1).await?;
    assert_eq!(causes(&run), ["kubeadm-conf-missing@control-plane"], "{:#?}", run.causes);
    assert!(run.workers.iter().all(|worker| worker.verdict == Verdict::Blocked), "{:?}", run.workers);
    Ok(())
}
