use nodeproof_model::{Addresses, Change, CniChoice, EngineChoice, Exposure, ImageChoice, Topology};

use super::*;

#[test]
fn the_default_is_two_workers_on_allocated_ranges() {
    let flags = Flags { cluster: "c".into(), ..Flags::default() };
    let plan = resolve(&Scenario::default(), &flags, &Occupied::default(), &[]).unwrap().plan;
    assert_eq!(plan.node_names(), ["c-control-plane", "c-worker", "c-worker2"]);
    assert_eq!((plan.scenario.as_str(), plan.cni, plan.configs), ("default", CniChoice::Auto, vec!["ranges.c".into()]));
}

#[test]
fn workers_are_numbered_across_pools_and_placed_within_them() {
    let mut plan = plan("pools: [{name: a, count: 2}, {name: b, kubernetes: 1.33}]", |_| {}).unwrap();
    plan.workers.remove(0);
    let join = nodeproof_model::Join { pool: None, workers: 1, kubernetes: None };
    changes::join(&mut plan, &join).unwrap();
    changes::join(&mut plan, &nodeproof_model::Join { kubernetes: "1.33".parse().ok(), ..join }).unwrap();
    let seen: Vec<_> = plan.workers.iter().map(|w| (&*w.name, &*w.pool, w.position, w.kubernetes.minor)).collect();
    assert_eq!(
        seen,
        [("c-worker2", "a", 1, 34), ("c-worker3", "b", 0, 33), ("c-worker4", "a", 2, 34), ("c-worker5", "b", 1, 33)]
    );
}

#[test]
fn flags_override_the_file_and_each_value_knows_its_origin() {
    let yaml = "kubernetes: 1.32\ncni: calico\npools: [{name: a, count: 5}]\ndeadlines: {network: 5s, storage: 6s}";
    let resolved = resolved(yaml, |given| {
        (given.flags.workers, given.flags.kubernetes) = (Some(1), "1.33".parse().ok());
        given.flags.deadlines = vec![deadline("network=1m").unwrap()];
    });
    let lines: Vec<String> =
        resolved.unwrap().settings.iter().map(|it| format!("{}|{}|{}", it.name, it.value, it.origin.0)).collect();
    for wanted in [
        "kubernetes|1.33|--kubernetes",
        "cni|calico|s.yaml, line 2",
        "pool a|1 worker of 1.33|--workers",
        "topology|flat|the default",
        "deadline network|1 min 00 s|--deadline",
        "deadline storage|6.0 s|s.yaml, line 4",
    ] {
        assert!(lines.iter().any(|line| line == wanted), "{wanted}: {lines:#?}");
    }
}

#[test]
fn no_fallback_changes_only_what_is_auto() {
    let strict = plan("{}", |flags| flags.no_fallback = true).unwrap();
    assert_eq!(
        (strict.cni, strict.engine, strict.node_image),
        (CniChoice::Calico, EngineChoice::Host, ImageChoice::Stock)
    );
    assert_eq!(plan("cni: routed", |flags| flags.no_fallback = true).unwrap().cni, CniChoice::Routed);
}

#[test]
fn a_fault_goes_on_the_first_worker_unless_one_is_named() {
    let texts = ["api-blocked-for-pods", "api-blocked-for-pods@worker2", "api-blocked-for-pods@c-worker2"];
    let plan = plan("{}", |flags| flags.faults = texts.map(String::from).into()).unwrap();
    assert_eq!(plan.faults.iter().map(|fault| &*fault.node).collect::<Vec<_>>(), ["c-worker", "c-worker2"]);
}

#[test]
fn a_scenario_s_faults_give_way_to_flags_and_may_demand_calico() {
    let yaml = "faults: [{code: dns-down}, {code: cni-agent-stalled, node: worker2}]\nexpect: {causes: [dns-down]}";
    let written = plan(yaml, |_| {}).unwrap();
    let placed: Vec<_> = written.faults.iter().map(|fault| format!("{}@{}", fault.code, fault.node)).collect();
    assert_eq!(placed, ["dns-down@c-control-plane", "cni-agent-stalled@c-worker2"]);
    assert_eq!((written.cni, written.expected_causes.unwrap().len()), (CniChoice::Calico, 1));

    let overridden = plan(yaml, |flags| flags.faults = vec!["mtu-black-hole".into()]).unwrap();
    assert_eq!((overridden.faults.len(), overridden.cni), (1, CniChoice::Auto));
}

#[test]
fn a_fault_of_a_restart_brings_the_restart_that_shows_it() {
    let steps = |yaml| plan(yaml, |flags| flags.faults = vec!["kubeadm-conf-missing".into()]).unwrap().steps;
    assert!(
        matches!(&steps("steps: [restart]")[..], [_, Change::Restart(added)] if added.addresses == Addresses::Rotate)
    );
    assert_eq!(steps("steps: [restart: {rotateIp: true}]").len(), 1);
}

#[test]
fn a_split_is_fully_exposed_unless_it_says_otherwise_and_has_two_networks() {
    let plan = plan("topology: split", |_| {}).unwrap();
    assert_eq!((plan.topology, plan.node_ranges.len()), (Topology::Split { exposure: Exposure::Full }, 2));
}

#[test]
fn refusals_name_their_cause() {
    let fault = |text: &str| plan("{}", |flags| flags.faults = vec![text.into()]);
    let image = |yaml, text: &str| plan(yaml, |flags| flags.node_image = ImageChoice::Reference(text.into()));
    for (outcome, why) in [
        (plan("{}", |flags| flags.workers = Some(0)), "at least one worker"),
        (plan("pools: []", |_| {}), "at least one worker"),
        (plan("pools: [{name: a, count: 4294967295}, {name: b}]", |_| {}), "too many"),
        (plan("steps: [join: {workers: 4294967295}]", |_| {}), "too many"),
        (plan("pools: [{name: a}, {name: b}]", |flags| flags.workers = Some(1)), "ambiguous"),
        (plan("{}", |flags| flags.cluster = "../x".into()), "cannot name a cluster"),
        (
            plan("pools: [{kubernetes: 1.31}]\nsteps: [upgrade: {kubernetes: 1.35}]", |_| {}),
            "more than 3 minors behind",
        ),
        (image("{}", "--rm"), "image reference"),
        (image("steps: [upgrade: {kubernetes: 1.35}]", "mine"), "one image for every node"),
        (fault("unknown"), "cannot be caused"),
        (fault("dns-down@worker"), "whole cluster"),
        (fault("gremlins"), "unknown fault"),
        (fault("api-blocked-for-pods@worker3"), "no node \"worker3\""),
        (fault("api-blocked-for-pods@control-plane"), "not a worker"),
    ] {
        assert_refused(outcome, "", why);
    }
}

#[test]
fn an_image_s_tag_has_to_be_of_the_version_that_is_asked_for() {
    let image = |flags: &mut Flags| flags.node_image = "kindest/node:v1.34.3".parse().unwrap();
    assert_refused(plan("kubernetes: 1.33", image), "--node-image", "has Kubernetes 1.34.3");
    assert!(plan("kubernetes: 1.34", image).is_ok());
}
