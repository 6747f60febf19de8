//! One template for two clusters, and the user's own commands and images on a proved one.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Config, ResourceExt, config::Kubeconfig};
use nodeproof_e2e::{Sandbox, finish, in_package};
use nodeproof_host::{
    archive::{Layer, Writer},
    within,
};
use nodeproof_model::{Probe, Status};
use nodeproof_provision::docker::images;
use serde_json::{Value, json};

use crate::shared::{Healthy, healthy, name};

/// Writes `image.tar`, and gives the name of the image in it.
pub fn write_image(sandbox: &Sandbox, tag: &str) -> Result<String> {
    let (mut layer, image) = (Layer::new(&sandbox.path(""))?, format!("localhost/test:{tag}"));
    layer.file("name", 0o644, tag.as_bytes())?;
    let mut writer = Writer::new(fs::File::create(sandbox.path("image.tar"))?, "amd64");
    writer.image(&image, json!({}), layer)?;
    writer.finish().map(|_| image)
}

pub async fn has_image(sandbox: &Sandbox, cluster: &str, node: &str, image: &str) -> Result<bool> {
    let listed =
        sandbox.run(&format!("exec --cluster {cluster} {node} -- ctr -n k8s.io images ls -q")).await?.expect(0)?;
    Ok(listed.lines().any(|line| line == image))
}

/// The names of the nodes, read with nothing but a kubeconfig's text.
pub async fn nodes_by(kubeconfig: &str) -> Result<String> {
    let mut config = Config::from_custom_kubeconfig(Kubeconfig::from_yaml(kubeconfig)?, &Default::default()).await?;
    config.proxy_url = None;
    let api = Api::<Node>::all(Client::try_from(config)?);
    let nodes =
        within(Duration::from_secs(60), "listing nodes", async { Ok(api.list(&Default::default()).await?) }).await?;
    Ok(nodes.iter().map(ResourceExt::name_any).collect::<Vec<_>>().join(" "))
}

pub async fn an_image_in_the_engine_reaches_every_node() -> Result<()> {
    let Healthy { sandbox, run, cluster, .. } = healthy().await?;
    let image = write_image(sandbox, &run.cluster)?;
    let load = format!("load --cluster {} {image} --output json", run.cluster);
    assert!(sandbox.run(&load).await?.expect(2)?.contains("build or pull it first"));

    images::load_into_engine(&cluster.engine, &sandbox.path("image.tar")).await?;
    let loaded = sandbox.run(&load).await;
    cluster.engine.cli().args(["image", "rm", &image]).output().await?;
    let loaded: Value = serde_json::from_str(&loaded?.expect(0)?)?;
    assert_eq!(loaded, json!({ "images": [image], "nodes": run.plan.node_names() }));
    assert!(has_image(sandbox, &run.cluster, "worker2", &image).await?);
    Ok(())
}

pub async fn a_live_cluster_s_ranges_are_neither_changed_nor_shared() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let pods = run.plan.pod_range;
    let planned: Value =
        serde_json::from_str(&sandbox.run(&format!("plan --name {} --output json", run.cluster)).await?.expect(0)?)?;
    assert_eq!(planned["plan"]["podRange"], pods.to_string());

    for (from, cluster, why) in [
        ("10.8.0.0/16".to_owned(), run.cluster.clone(), "its ranges cannot change".to_owned()),
        (pods.to_string(), name("refused"), format!("exhausted by cluster {}", run.cluster)),
    ] {
        fs::write(sandbox.path("ranges.yaml"), format!("ranges:\n  pods: {{ from: {from} }}"))?;
        let error = sandbox.run(&format!("e2e ranges.yaml --name {cluster} --output json")).await?.expect(2)?;
        assert!(error.contains("ranges.yaml, line 2") && error.contains(&why), "{error}");
    }
    Ok(())
}

/// Each command waits for the other cluster's, so both are seen to be up and proved at once.
pub async fn two_clusters_from_one_template_pass_at_once() -> Result<()> {
    let (sandbox, names, template) = (Sandbox::new()?, [name("blue"), name("green")], in_package("template.yaml"));
    let (written, before) = (fs::read(&template)?, healthy().await?.inventory().await?);
    let script = r#"set -e; touch "$NODEPROOF_CLUSTER"; timeout 300 sh -c "until [ -e $1 ]; do sleep 1; done"
        kubectl get nodes -l node-role.kubernetes.io/batch,release=1.30 -o jsonpath='{..taints}{..podCIDR}'
        kubectl get nodes -l ingress-ready=true -o name
        "$0" exec --cluster "$NODEPROOF_CLUSTER" worker -- sh -c 'nft list tables; cat /etc/containerd/config.toml'"#;
    let run = async |own: &String, other: &String| {
        let mut e2e = sandbox.command(&format!("e2e --cni routed --output json --name {own}"))?;
        let program = e2e.as_std().get_program().to_owned();
        e2e.env_remove("NODEPROOF_IMAGE_ARCHIVE")
            .arg(&template)
            .args(["--", "sh", "-c", script])
            .arg(program)
            .arg(other);
        finish(e2e.spawn()?, "").await?.run(0)
    };
    let (blue, green) = tokio::try_join!(run(&names[0], &names[1]), run(&names[1], &names[0]))?;

    let ranges = [&blue.plan, &green.plan].map(|plan| [plan.node_ranges[0], plan.pod_range, plan.service_range]);
    assert!(
        ranges[0].iter().all(|one| ranges[1].iter().all(|other| !one.contains(other) && !other.contains(one))),
        "{ranges:?}"
    );
    for run in [&blue, &green] {
        let plan = &run.plan;
        assert!(run.nodes.iter().all(
            |node| matches!(node.internal_ip, Some(std::net::IpAddr::V4(ip)) if plan.node_ranges[0].contains(&ip))
        ));
        let result = run.result(&plan.control_plane(), Probe::Command).context("the command has no result")?;
        let printed =
            fs::read_to_string(sandbox.store().join(&run.id).join("evidence").join(&result.evidence[0].file))?;
        // Kubernetes may pass over a range, so the worker's need not be the second.
        let mut pods = plan.pod_range.subnets(24)?;
        let pods = pods.find(|pods| printed.contains(&format!("]{pods}")));
        let pods = pods.with_context(|| format!("the worker has no /24 of {}: {printed}", plan.pod_range))?;
        for wanted in [
            &format!(r#"[{{"effect":"NoSchedule","key":"dedicated","value":"batch"}}]{pods}"#),
            &format!("node/{}", plan.control_plane()),
            "table ip kube-proxy",
            "max_concurrent_downloads = 5",
        ] {
            assert!(result.status == Status::Pass && printed.contains(wanted), "{wanted}: {printed}");
        }
    }
    assert_eq!((fs::read(&template)?, healthy().await?.inventory().await?), (written, before));
    Ok(())
}
