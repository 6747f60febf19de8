//! Qualifying a change: pools that differ, people's kind files, a matrix, and the examples in `qualify/`.

use std::fs;

use anyhow::{Context, Result};
use nodeproof_analysis::history::Listing;
use nodeproof_e2e::{Sandbox, action::Releases, copy_tree, finish, guide, image, in_package, plain::docker};
use nodeproof_model::{Run, Status};
use serde_json::Value;

use crate::shared::{Healthy, causes, cells, healthy, kubectl, name};

/// As the guides begin. Their clusters are on Calico where that is at hand.
fn in_a_copy() -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    copy_tree(&in_package("qualify"), &sandbox.path("")).map(|()| sandbox)
}

/// All that the run has kept as evidence.
pub fn evidence(sandbox: &Sandbox, run: &Run) -> Result<String> {
    let files = run.results.iter().flat_map(|result| &result.evidence);
    let read = files.map(|it| {
        Ok(format!(
            "{}\n{}",
            it.title,
            fs::read_to_string(sandbox.store().join(&run.id).join("evidence").join(&it.file))?
        ))
    });
    read.collect()
}

pub async fn a_hardening_script_is_caught_beside_an_unchanged_pool() -> Result<()> {
    let sandbox = in_a_copy()?;
    let printed = sandbox.follow("qualify", 0, &[]).await?.expect(1)?;
    println!("{printed}");
    let run = sandbox.probe("show latest", 0).await?;
    assert!(printed.trim_start().starts_with(&run.causes[0].code), "{printed}");
    assert!(
        run.causes[0].culprit.iter().any(|it| it.path.last().is_some_and(|hop| hop.node == it.node)),
        "{:#?}",
        run.causes
    );
    println!("{:#?}", run.causes[0].culprit);
    assert!(causes(&run).iter().all(|it| it.ends_with("@worker2")), "{:?}", causes(&run));
    let culprits = Vec::from_iter(run.causes.iter().filter_map(|it| it.culprit.as_ref()));
    assert!(serde_json::to_string(&culprits)?.contains("udp dport < 1024 drop"), "{:#?}", run.causes);

    let compared = sandbox.follow("qualify", 1, &[]).await?.expect(0)?;
    println!("{compared}");
    for wanted in ["dns", "maxPods", "harden.sh", "udp dport < 1024 drop"] {
        assert!(compared.contains(wanted), "{wanted}: {compared}");
    }
    Ok(())
}

pub async fn a_chart_s_tests_run_from_the_action() -> Result<()> {
    let (sandbox, releases, architecture) =
        (in_a_copy()?, Releases::serve().await?, healthy().await?.cluster.engine.architecture());
    let is_a_program = |path: &std::path::PathBuf| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"\x7fELF"));
    let program = |name| which::which_all(name)?.find(is_a_program).with_context(|| format!("there is no {name}"));
    let (nginx, curl) = (program("nginx")?, program("curl")?);
    let images = [("docker.io/library/nginx:1.29", &*nginx), ("docker.io/curlimages/curl:8.16.0", &*curl)];
    image::of_programs(&sandbox.path("images.tar"), &images, architecture).await?;

    let team = Sandbox::new()?;
    let (_server, url) = team.serve("--token a-token-for-writing").await?;
    let args = format!("--cni routed --image-archive images.tar --output json --name {}", name("chart"));
    let guide = guide::block("chart-in-ci", 0)?.replace("${{ vars.NODEPROOF_SERVER }}", &url);
    let guide: Value = serde_saphyr::from_str(&guide.replace("${{ secrets.NODEPROOF_TOKEN }}", "a-token-for-writing"))?;
    let given =
        guide[1]["with"].as_object().into_iter().flatten().filter_map(|(name, it)| Some((&**name, it.as_str()?)));
    let own = r#"echo "<testsuite name='own'><testcase name='$(helm list -qn web)'/></testsuite>" >'my report.xml'"#;
    let with = Vec::from_iter(given.chain([("args", &*args), ("run", own), ("junit", "my *.xml\n")]));
    let run = releases.action(&sandbox, "v1.2.3", &with).await?.run(0)?;
    assert!(evidence(&sandbox, &run)?.contains("Phase:          Succeeded"));
    assert_eq!(Vec::from_iter(run.tests.iter().map(|it| it.title())), ["own: web"]);
    assert!(fs::read_to_string(team.store().join(&run.id).join(&run.artifacts[0]))?.contains("kind: Deployment"));
    assert!(fs::read_to_string(sandbox.path("summary"))?.contains(&format!("{url}/runs/{}", run.id)));
    Ok(())
}

pub async fn iptables_is_set_against_nftables() -> Result<()> {
    let sandbox = in_a_copy()?;
    println!("{}", sandbox.follow("qualify", 2, &[]).await?.expect(0)?);
    let Listing { mut runs, .. } = serde_json::from_str(&sandbox.run("runs --output json").await?.expect(0)?)?;
    runs.sort_by_key(|it| it.cell.clone());
    let group = runs[0].group.as_deref().context("it has no group")?;
    let cells = Vec::from_iter(runs.iter().map(|it| (it.group.as_deref(), &*it.cell["use"])));
    assert_eq!(cells, [(Some(group), "iptables"), (Some(group), "nftables")]);
    let junit = fs::read_to_string(sandbox.store().join("groups").join(group).join("junit.xml"))?;
    assert!(junit.contains("use=iptables") && junit.contains("use=nftables") && !junit.contains("<error"), "{junit}");
    let compared = sandbox.run(&format!("diff {} {}", runs[0].id, runs[1].id)).await?.expect(0)?;
    assert!(compared.contains("kubeProxyMode"), "{compared}");
    Ok(())
}

const POOLS: &str = r#"
pools:
  - name: old
  - name: new
    count: 0
    image: IMAGE
    kubelet: { maxPods: 50 }
    setup: |
      echo "$NODEPROOF_BOOT" >>/var/boots
      tc qdisc replace dev eth0 root tbf rate 40mbit burst 64k latency 100ms
    mounts: [{ hostPath: shared, containerPath: /shared, readOnly: true }]
    ports: [{ containerPort: 10250, listenAddress: 127.0.0.1 }]
    kubeadmConfigPatches:
      - { kind: JoinConfiguration, nodeRegistration: { kubeletExtraArgs: { node-labels: tier=next } } }
  - { name: failing, count: 0, setup: "echo no such package >&2\nexit 7" }
  - { name: hanging, count: 0, setup: "echo waiting for a lock\nsleep 600" }
deadlines: { setup: 5s }
steps:
  - join: { pool: new }
  - restart: {}
"#;

pub async fn what_a_pool_has_holds_through_a_join_and_a_restart() -> Result<()> {
    let (shared, sandbox, name) = (healthy().await?, Sandbox::new()?, name("pools"));
    let (engine, image) = (&shared.cluster.engine, format!("localhost/{name}:next"));
    docker(engine, &["tag", shared.image()?, &image]).await?;
    fs::create_dir(sandbox.path("shared"))?;
    fs::write(sandbox.path("shared/note"), "from the host\n")?;
    fs::write(sandbox.path("pools.yaml"), POOLS.replace("IMAGE", &image))?;
    let made = sandbox.probe(&format!("e2e pools.yaml --keep --name {name}"), 0).await;
    docker(engine, &["image", "rm", "--force", &image]).await?;
    made?;

    let inside = sandbox.run(&format!("exec --cluster {name} worker2 -- cat /var/boots /shared/note")).await?;
    assert_eq!(inside.expect(0)?, "first\nrestart\nfrom the host\n");
    let pods = "get nodes -l nodeproof/pool -o jsonpath={..capacity.pods}/{..labels.tier}";
    assert_eq!(kubectl(&sandbox, &name, pods).await?, "110 50/next");
    assert!(docker(engine, &["port", &format!("{name}-worker2"), "10250"]).await?.starts_with("127.0.0.1:"));
    let compared = sandbox.run("diff latest --pools old,new").await?.expect(0)?;
    println!("{compared}");
    assert!(
        ["worse than old in throughput", "maxPods", "tbf", &image].iter().all(|it| compared.contains(it)),
        "{compared}"
    );

    for (pool, node, wanted) in
        [("failing", "worker3", "exit status 7: no such package"), ("hanging", "worker4", "did not end in 5s")]
    {
        let run = sandbox.probe(&format!("join --cluster {name} --pool {pool}"), 1).await?;
        assert_eq!(causes(&run), [format!("setup-failed@{node}")]);
        assert!(serde_json::to_string(&run.causes)?.contains(wanted), "{:?}", run.causes);
    }
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0).map(drop)
}

/// The kind file is the scenario, and its worker has a patch of its own.
pub async fn a_kind_file_is_proved(family: &str, addresses: usize) -> Result<()> {
    let (sandbox, name) = (Sandbox::new()?, name(family));
    let file = format!(
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnetworking: {{ ipFamily: {family} }}\nnodes:
- role: control-plane\n  extraMounts: [{{ hostPath: kind.yaml, containerPath: /mounted }}]\n- role: worker\n- role: worker\n  kubeadmConfigPatches:
  - |\n    kind: JoinConfiguration\n    nodeRegistration:\n      kubeletExtraArgs:\n        max-pods: \"60\"
"
    );
    fs::write(sandbox.path("kind.yaml"), &file)?;
    let run = sandbox.probe(&format!("e2e kind.yaml --keep --name {name}"), 0).await?;
    assert!(cells(&run, Status::Pass).contains(&"worker/egress".to_owned()), "{:?}", cells(&run, Status::Skipped));
    sandbox.probe(&format!("restart --cluster {name}"), 0).await?;
    assert_eq!(sandbox.run(&format!("exec --cluster {name} control-plane -- cat /mounted")).await?.expect(0)?, file);
    let query = format!("get node {name}-worker2 -o jsonpath={{..capacity.pods}},{{.spec.podCIDRs[*]}}");
    let node = kubectl(&sandbox, &name, &query).await?;
    assert!(node.starts_with("60,") && node.ends_with("/64") && node.split(' ').count() == addresses, "{node}");
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0).map(drop)
}

pub async fn a_failing_test_brings_its_cases_files_and_pods() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let script = r#"kubectl create namespace shop; kubectl -n shop create deployment cart --image localhost/absent:1
        kubectl -n shop wait --for jsonpath={.status.replicas}=1 deployment cart
        mkdir -p out; echo '<testsuite' >out/cut.xml; echo seen >out/screen.txt; echo to the terminal
        echo '<testsuite name="shop"><testcase name="adds"/><testcase name="pays"><failure message="no cart"/></testcase>
            </testsuite>' >out/shop.xml"#;
    let line =
        format!("check --cluster {} --output json --junit out/*.xml --artifacts out/*.txt -- sh -ec", run.cluster);
    let ended = finish(sandbox.command(&line)?.arg(script).spawn()?, "").await;
    kubectl(sandbox, &run.cluster, "delete namespace shop --wait=false").await?;
    let (run, stored) = (ended?.run(1)?, sandbox.store());
    let stored = stored.join(&run.id);

    assert_eq!(cells(&run, Status::Fail), ["control-plane/command"]);
    let tests = Vec::from_iter(run.tests.iter().map(|it| (it.title(), it.status)));
    assert_eq!(tests, [("shop: adds".into(), Status::Pass), ("shop: pays".into(), Status::Fail)]);
    assert!(run.conditions.iter().any(|it| it.message.contains("cut.xml cannot be read")), "{:?}", run.conditions);
    assert_eq!(fs::read_to_string(stored.join(&run.artifacts[0]))?, "seen\n");
    assert!(fs::read_to_string(stored.join("junit.xml"))?.contains("no cart"));
    let kept = evidence(sandbox, &run)?;
    assert!(
        ["to the terminal", "Pods in namespace shop", "Events in namespace shop"].iter().all(|it| kept.contains(it)),
        "{kept}"
    );
    Ok(())
}
