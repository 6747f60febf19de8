//! Lays flags over a scenario, and the scenario over the defaults.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use nodeproof_model::{CniChoice, EngineChoice, Exposure, ImageChoice, Plan, PlannedWorker, Pool, Topology, Version};

use crate::{Invalid, Scenario, faults, names, scenario};

/// The most workers that one cluster may have.
pub const MAX_WORKERS: u32 = 100;

const DEFAULT_VERSION: Version = Version { minor: 34, patch: None };
/// Workers join with kubeadm's `v1beta4` configuration, which begins here.
const OLDEST_MINOR: u16 = 31;
const DEFAULT_WORKERS: u32 = 2;
const DEFAULT_POOL: &str = "general";
const POD_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 244, 0, 0), 16);
const SERVICE_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 96, 0, 0), 16);

/// What the command line says about the cluster.
#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub cluster: String,
    pub workers: Option<u32>,
    pub kubernetes: Option<Version>,
    pub cni: Option<CniChoice>,
    pub engine: EngineChoice,
    pub node_image: ImageChoice,
    pub no_fallback: bool,
    /// As `CODE` or `CODE@NODE`.
    pub faults: Vec<String>,
}

pub fn resolve(scenario: Scenario, flags: &Flags) -> Result<Plan, Invalid> {
    let cluster = names::cluster_name(&flags.cluster)?;
    let kubernetes = supported(flags.kubernetes.or(scenario.kubernetes).unwrap_or(DEFAULT_VERSION))?;
    let pools = pools(scenario.pools, flags.workers, kubernetes)?;
    let mut plan = Plan {
        scenario: scenario.name.map_or_else(|| "default".to_owned(), |name| name.0),
        workers: workers(&cluster, &pools),
        cluster,
        kubernetes,
        cni: flags.cni.or(scenario.cni.map(|cni| cni.0)).unwrap_or_default(),
        engine: flags.engine,
        node_image: flags.node_image.clone(),
        topology: topology(scenario.topology.map(|kind| kind.0), scenario.exposure.map(|exposure| exposure.0))?,
        pod_range: POD_RANGE,
        service_range: SERVICE_RANGE,
        pools,
        faults: Vec::new(),
        expected_causes: scenario.expect.map(|expect| expect.causes.into_iter().map(|code| code.0).collect()),
    };
    check_image(&plan)?;
    if flags.no_fallback {
        take_first_choices(&mut plan);
    }
    plan.faults = match scenario.faults.filter(|_| flags.faults.is_empty()) {
        Some(written) => faults::place(&plan, written.iter().map(|fault| (fault.code.0, fault.node.as_deref())))?,
        None => faults::parse(&plan, &flags.faults)?,
    };
    if let Some(fault) = plan.faults.iter().find(|fault| fault.code.needs_calico()) {
        if plan.cni == CniChoice::Routed {
            return Err(faults::needs_calico(fault));
        }
        plan.cni = CniChoice::Calico;
    }
    Ok(plan)
}

fn supported(version: Version) -> Result<Version, Invalid> {
    if version.minor < OLDEST_MINOR {
        return Err(Invalid(format!("Kubernetes {version} is too old; the oldest supported is 1.{OLDEST_MINOR}")));
    }
    Ok(version)
}

fn pools(written: Option<Vec<scenario::Pool>>, count: Option<u32>, version: Version) -> Result<Vec<Pool>, Invalid> {
    let default = scenario::Pool { name: None, count: Some(DEFAULT_WORKERS), kubernetes: None };
    let written = written.unwrap_or_else(|| vec![default]);
    if count.is_some() && written.len() > 1 {
        return Err(Invalid("--workers is ambiguous with several pools; set each pool's count in the scenario".into()));
    }
    let mut pools: Vec<Pool> = Vec::new();
    for pool in written {
        let name = pool.name.map_or_else(|| DEFAULT_POOL.to_owned(), |name| name.0);
        if pools.iter().any(|earlier| earlier.name == name) {
            return Err(Invalid(format!("two pools are named {name:?}; give each a name of its own")));
        }
        let kubernetes = supported(pool.kubernetes.unwrap_or(version))?;
        pools.push(Pool { name, count: count.or(pool.count).unwrap_or(1), kubernetes });
    }
    match pools.iter().map(|pool| u64::from(pool.count)).sum::<u64>() {
        0 => Err(Invalid("there is nothing to prove: a cluster needs at least one worker".into())),
        total if total > MAX_WORKERS.into() => {
            Err(Invalid(format!("{total} workers are too many; the limit is {MAX_WORKERS}")))
        }
        _ => Ok(pools),
    }
}

/// Names workers as kind does: `worker`, `worker2` and so on, across all pools.
fn workers(cluster: &str, pools: &[Pool]) -> Vec<PlannedWorker> {
    let places = pools.iter().flat_map(|pool| (0..pool.count).map(move |position| (pool, position)));
    let worker = |((pool, position), number): ((&Pool, u32), u32)| PlannedWorker {
        name: if number == 1 { format!("{cluster}-worker") } else { format!("{cluster}-worker{number}") },
        pool: pool.name.clone(),
        position,
        kubernetes: pool.kubernetes,
    };
    places.zip(1..).map(worker).collect()
}

fn check_image(plan: &Plan) -> Result<(), Invalid> {
    let ImageChoice::Reference(reference) = &plan.node_image else { return Ok(()) };
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    if !reference.starts_with(|c: char| c.is_ascii_alphanumeric()) || !reference.chars().all(allowed) {
        return Err(Invalid(format!("--node-image takes auto, offline or an image reference, not {reference:?}")));
    }
    match plan.pools.iter().find(|pool| pool.kubernetes != plan.kubernetes) {
        Some(pool) => Err(Invalid(format!(
            "--node-image names one image for every node, but pool {} asks for Kubernetes {} and the control plane for {}",
            pool.name, pool.kubernetes, plan.kubernetes
        ))),
        None => Ok(()),
    }
}

fn take_first_choices(plan: &mut Plan) {
    if plan.cni == CniChoice::Auto {
        plan.cni = CniChoice::Calico;
    }
    if plan.engine == EngineChoice::Auto {
        plan.engine = EngineChoice::Host;
    }
    if plan.node_image == ImageChoice::Auto {
        plan.node_image = ImageChoice::Stock;
    }
}

fn topology(kind: Option<scenario::Topology>, exposure: Option<Exposure>) -> Result<Topology, Invalid> {
    match (kind, exposure) {
        (Some(scenario::Topology::Split), _) => Ok(Topology::Split { exposure: exposure.unwrap_or_default() }),
        (_, None) => Ok(Topology::Flat),
        (_, Some(_)) => Err(Invalid("exposure applies only to `topology: split`".into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(yaml: &str, change: impl FnOnce(&mut Flags)) -> Result<Plan, Invalid> {
        let mut flags = Flags { cluster: "c".into(), ..Flags::default() };
        change(&mut flags);
        resolve(if yaml.is_empty() { Scenario::default() } else { Scenario::parse(yaml.as_bytes())? }, &flags)
    }

    #[test]
    fn the_default_is_two_workers() {
        let plan = plan("", |_| {}).unwrap();
        assert_eq!(plan.node_names(), ["c-control-plane", "c-worker", "c-worker2"]);
        assert_eq!((plan.scenario.as_str(), plan.cni), ("default", CniChoice::Auto));
    }

    #[test]
    fn workers_are_numbered_across_pools_and_placed_within_them() {
        let plan = plan("pools: [{name: a, count: 2}, {name: b, kubernetes: 1.33}]", |_| {}).unwrap();
        let seen: Vec<_> = plan.workers.iter().map(|w| (&*w.name, &*w.pool, w.position, w.kubernetes.minor)).collect();
        assert_eq!(seen, [("c-worker", "a", 0, 34), ("c-worker2", "a", 1, 34), ("c-worker3", "b", 0, 33)]);
    }

    #[test]
    fn flags_override_the_file() {
        let plan = plan("kubernetes: 1.32\ncni: calico\npools: [{name: a, count: 5}]", |flags| {
            (flags.workers, flags.cni) = (Some(1), Some(CniChoice::Routed));
            flags.kubernetes = "1.33".parse().ok();
        });
        let plan = plan.unwrap();
        assert_eq!((plan.workers.len(), plan.cni, plan.workers[0].kubernetes.minor), (1, CniChoice::Routed, 33));
    }

    #[test]
    fn no_fallback_changes_only_what_is_auto() {
        let strict = plan("", |flags| flags.no_fallback = true).unwrap();
        assert_eq!((strict.cni, strict.engine), (CniChoice::Calico, EngineChoice::Host));
        assert_eq!(strict.node_image, ImageChoice::Stock);
        assert_eq!(plan("cni: routed", |flags| flags.no_fallback = true).unwrap().cni, CniChoice::Routed);
    }

    #[test]
    fn a_fault_goes_on_the_first_worker_unless_one_is_named() {
        let texts = ["api-blocked-for-pods", "api-blocked-for-pods@worker2", "api-blocked-for-pods@c-worker2"];
        let plan = plan("", |flags| flags.faults = texts.map(String::from).into()).unwrap();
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
    fn a_split_is_fully_exposed_unless_it_says_otherwise() {
        assert_eq!(plan("topology: split", |_| {}).unwrap().topology, Topology::Split { exposure: Exposure::Full });
    }

    #[test]
    fn refusals_name_their_cause() {
        let fault = |text: &str| plan("", |flags| flags.faults = vec![text.into()]);
        for (outcome, wanted) in [
            (plan("", |flags| flags.workers = Some(0)), "at least one worker"),
            (plan("pools: []", |_| {}), "at least one worker"),
            (plan("pools: [{name: a, count: 4294967295}, {name: b}]", |_| {}), "too many"),
            (plan("pools: [{name: a}, {name: b}]", |flags| flags.workers = Some(1)), "ambiguous"),
            (plan("pools: [{name: a}, {name: a}]", |_| {}), "two pools"),
            (plan("kubernetes: 1.30", |_| {}), "1.30 is too old"),
            (plan("", |flags| flags.cluster = "../x".into()), "cannot name a cluster"),
            (plan("", |flags| flags.node_image = ImageChoice::Reference("--rm".into())), "image reference"),
            (plan("exposure: full", |_| {}), "only to `topology: split`"),
            (plan("cni: routed\nfaults: [{code: policy-not-enforced}]", |_| {}), "takes Calico"),
            (fault("unknown"), "cannot be caused"),
            (fault("dns-down@worker"), "whole cluster"),
            (fault("gremlins"), "unknown fault"),
            (fault("api-blocked-for-pods@worker3"), "no node \"worker3\""),
            (fault("api-blocked-for-pods@control-plane"), "not a worker"),
        ] {
            let error = outcome.unwrap_err().0;
            assert!(error.contains(wanted), "{error}");
        }
    }
}
