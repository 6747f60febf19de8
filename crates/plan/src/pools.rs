//! Pools of workers, and the names of the workers in them.

use std::collections::BTreeMap;

use nodeproof_model::{CONTROL_PLANE_ROLE, Plan, PlannedWorker, Pool, Version};

use crate::{Invalid, Origin, Scenario, Skip, kind::BaseWorker, names, scenario, versions::supported};

/// The most workers that one cluster may have.
pub const MAX_WORKERS: u32 = 100;

const DEFAULT_WORKERS: u32 = 2;
const DEFAULT_POOL: &str = "general";

/// The scenario's pools, or else the base's workers, or else the default pool. `count` is from `--workers`.
pub(crate) fn resolve(
    scenario: &Scenario,
    base: Vec<BaseWorker>,
    count: Option<u32>,
    version: Version,
) -> Result<Vec<(Pool, Origin)>, Invalid> {
    let (mut pools, mut origin) = (Vec::<(Pool, Origin)>::new(), Origin::default());
    if let Some(written) = &scenario.keys.pools {
        origin = scenario.at(written.line);
        for pool in &written.value {
            let (pool, origin) = (of_scenario(scenario, &pool.value, version)?, scenario.at(pool.line));
            if pools.iter().any(|(earlier, _)| earlier.name == pool.name) {
                return Err(origin.refuse(format!("two pools are named {:?}; give each a name of its own", pool.name)));
            }
            pools.push((pool, origin));
        }
    } else if base.is_empty() {
        pools.push((Pool::new(DEFAULT_POOL, DEFAULT_WORKERS, version), Origin::default()));
    } else {
        for BaseWorker { labels, origin } in base {
            labels
                .iter()
                .try_for_each(|(key, value)| check_mark("label", key, value))
                .map_err(|why| origin.refuse(why))?;
            let (labels, number) = (BTreeMap::from_iter(labels), pools.len() + 1);
            match pools.last_mut().filter(|(last, _)| last.labels == labels) {
                Some((last, _)) => last.count += 1,
                None => pools.push((Pool { labels, ..Pool::new(&numbered(DEFAULT_POOL, number), 1, version) }, origin)),
            }
        }
    }
    match (count, pools.as_mut_slice()) {
        (None, _) | (_, []) => {}
        (Some(count), [only]) => {
            origin = Origin("--workers".to_owned());
            (only.0.count, only.1) = (count, origin.clone());
        }
        _ => {
            return Err(Invalid(
                "--workers is ambiguous with several pools; set each pool's count in the scenario".into(),
            ));
        }
    }
    check_total(pools.iter().map(|(pool, _)| u64::from(pool.count)).sum()).map_err(|why| origin.refuse(why))?;
    Ok(pools)
}

pub(crate) fn check_total(total: u64) -> Result<(), Invalid> {
    match total {
        0 => Err(Invalid("there is nothing to prove: a cluster needs at least one worker".into())),
        _ if total > MAX_WORKERS.into() => {
            Err(Invalid(format!("{total} workers are too many; the limit is {MAX_WORKERS}")))
        }
        _ => Ok(()),
    }
}

fn of_scenario(scenario: &Scenario, written: &scenario::Pool, version: Version) -> Result<Pool, Invalid> {
    let mut pool = Pool::new(DEFAULT_POOL, written.count.unwrap_or(1), version);
    if let Some((name, origin)) = scenario.said(&written.name) {
        pool.name = names::label("pool", &name).map_err(|why| origin.refuse(why))?;
    }
    if let Some((version, origin)) = scenario.said(&written.kubernetes) {
        pool.kubernetes = supported(version).map_err(|why| origin.refuse(why))?;
    }
    for (key, value) in &written.labels {
        check_mark("label", key, &value.value).map_err(|why| scenario.at(value.line).refuse(why))?;
        pool.labels.insert(key.clone(), value.value.clone());
    }
    for written in &written.taints {
        let (taint, origin) = (&written.value.0, scenario.at(written.line));
        check_mark("taint", &taint.key, &taint.value).map_err(|why| origin.refuse(why))?;
        if pool.taints.iter().any(|earlier| (&earlier.key, earlier.effect) == (&taint.key, taint.effect)) {
            return Err(origin.refuse(format!("the taint {}:{} is given twice", taint.key, taint.effect)));
        }
        pool.taints.push(taint.clone());
    }
    pool.skip_preflight = Skip::expand(&written.skip_preflight.values());
    Ok(pool)
}

/// Kubernetes' rules for a label or a taint, and our own keys.
fn check_mark(what: &str, key: &str, value: &str) -> Result<(), Invalid> {
    let is_word = |word: &str| {
        let ends = word.bytes().take(1).chain(word.bytes().last()).all(|byte| byte.is_ascii_alphanumeric());
        word.len() <= 63 && ends && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    let is_part =
        |part: &str| !part.is_empty() && is_word(part) && !part.contains(|c: char| c == '_' || c.is_uppercase());
    let (domain, name) = key.split_once('/').map_or((None, key), |(domain, name)| (Some(domain), name));
    let is_domain = domain.is_none_or(|domain| domain.len() <= 253 && domain.split('.').all(is_part));
    if name.is_empty() || !is_word(name) || !is_domain || !is_word(value) {
        return Err(Invalid(format!(
            "{key:?} with the value {value:?} cannot be a {what}: a name and a value have up to 63 letters, digits and \
             inner `-_.`, and a name may follow a domain and a slash"
        )));
    }
    if domain == Some("nodeproof") || [CONTROL_PLANE_ROLE, "kubernetes.io/hostname"].contains(&key) {
        return Err(Invalid(format!("the {what} {key} cannot be set on a pool: nodeproof goes by it")));
    }
    Ok(())
}

/// As kind numbers nodes: the first has no number.
fn numbered(name: &str, number: usize) -> String {
    if number == 1 { name.to_owned() } else { format!("{name}{number}") }
}

/// Adds workers to a pool, under the next names, and gives them.
pub(crate) fn add(plan: &mut Plan, pool: &str, count: u32, kubernetes: Version) -> Vec<PlannedWorker> {
    let last = plan.workers.iter().map(|worker| plan.number(&worker.name)).max().unwrap_or(0);
    let members = plan.workers.iter().filter(|worker| worker.pool == pool);
    let first = members.map(|worker| worker.position + 1).max().unwrap_or(0);
    let worker = |(position, number)| PlannedWorker {
        name: numbered(&format!("{}-worker", plan.cluster), number),
        pool: pool.to_owned(),
        position,
        kubernetes,
    };
    let added: Vec<PlannedWorker> = (first..first + count).zip(last + 1..).map(worker).collect();
    plan.workers.extend(added.clone());
    plan.recount();
    added
}
