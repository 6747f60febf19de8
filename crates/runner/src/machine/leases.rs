//! Which addresses are in use, and how a new cluster keeps others from taking its own.
//!
//! A cluster's state is its lease, so ranges are free exactly when the cluster is gone. Until there
//! is a state, a file beside the claim stands in, and counts only while its process holds that claim.

use std::{fs, time::Duration};

use anyhow::{Context as _, Result};
use nodeproof_host::{Home, Lock, write_atomically};
use nodeproof_model::EngineChoice;
use nodeproof_offline::PrivateEngine;
use nodeproof_plan::{
    Flags, Resolved, Scenario,
    ranges::{Occupied, Ranges, Taken},
};
use nodeproof_provision::{
    Engine,
    cluster::state::{Claim, State},
    docker::networks,
    faults,
};

use crate::Error;

const RESERVATION: &str = "ranges.json";

/// Resolves a plan against all that is in use. It creates and reserves nothing.
pub async fn plan(home: &Home, scenario: &Scenario, flags: &Flags) -> Result<Resolved, Error> {
    let outside = outside(home, flags.engine).await?;
    let _lock = lock(home).await?;
    Ok(nodeproof_plan::resolve(scenario, flags, &occupied(home, &flags.cluster, outside)?, &faults::kinds())?)
}

/// Resolves a plan for a new cluster, and takes its name and its ranges.
pub(crate) async fn reserve(home: &Home, scenario: &Scenario, flags: &Flags) -> Result<(Resolved, Claim), Error> {
    reserve_beside(home, scenario, flags, outside(home, flags.engine).await?).await
}

async fn reserve_beside(
    home: &Home,
    scenario: &Scenario,
    flags: &Flags,
    outside: Vec<Taken>,
) -> Result<(Resolved, Claim), Error> {
    let (_lock, name) = (lock(home).await?, &flags.cluster);
    let resolved = nodeproof_plan::resolve(scenario, flags, &occupied(home, name, outside)?, &faults::kinds())?;
    let Some(claim) = Claim::take(home, name)?.filter(|_| matches!(State::load(home, name), Ok(None))) else {
        let advice = format!("choose another --name, or remove it with `down --cluster {name}`");
        return Err(Error::Usage(format!("cluster {name} already exists; {advice}")));
    };
    let ranges = serde_json::to_vec(&Ranges::of(&resolved.plan)).context("writing down the ranges")?;
    write_atomically(&claim.directory().join(RESERVATION), &ranges, 0o600)?;
    Ok((resolved, claim))
}

pub(crate) async fn lock(home: &Home) -> Result<Lock> {
    Lock::wait(&home.state("")?.join("ranges.lock"), Duration::from_secs(60)).await
}

/// The leases come first, since a cluster's name says more than its network's.
fn occupied(home: &Home, cluster: &str, outside: Vec<Taken>) -> Result<Occupied> {
    let mut occupied = Occupied::default();
    for name in State::places(home)? {
        match lease(home, &name)? {
            Some(ranges) if name == cluster => occupied.own = Some(ranges),
            Some(ranges) => {
                occupied.taken.extend(ranges.all().map(|range| Taken { range, holder: format!("cluster {name}") }))
            }
            None => {}
        }
    }
    occupied.taken.extend(outside);
    Ok(occupied)
}

fn lease(home: &Home, name: &str) -> Result<Option<Ranges>> {
    let reserved = fs::read(State::directory(home, name)?.join(RESERVATION)).ok();
    let reserved = reserved.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    // Asked before the state is read, so that a run which saves it and ends just now is seen in one of the two.
    let held = reserved.is_some() && Claim::is_held(home, name).unwrap_or(false);
    Ok(match State::load(home, name) {
        Ok(Some(state)) => Some(Ranges::of(&state.plan)),
        Ok(None) => reserved.filter(|_| held),
        // A cluster whose state is damaged may well be alive.
        Err(_) => reserved,
    })
}

/// Docker's networks and the host's routes. An engine that is not running has none.
async fn outside(home: &Home, choice: EngineChoice) -> Result<Vec<Taken>> {
    let mut taken = Vec::new();
    if choice != EngineChoice::Private
        && let Ok(engine) = Engine::host(None).await
    {
        taken.extend(of_engine(&engine).await?);
    }
    if choice != EngineChoice::Host && PrivateEngine::is_running(home).await? {
        let private = PrivateEngine::acquire(home).await?;
        let networks = of_engine(&private.engine).await;
        private.release().await?;
        taken.extend(networks?);
    }
    let routes = networks::routes(&fs::read_to_string("/proc/net/route").unwrap_or_default());
    taken.extend(
        routes
            .into_iter()
            .map(|route| Taken { range: route.range, holder: format!("the host's route on {}", route.interface) }),
    );
    Ok(taken)
}

async fn of_engine(engine: &Engine) -> Result<Vec<Taken>> {
    let (subnets, clusters) = tokio::try_join!(networks::subnets(engine), networks::cluster_ranges(engine))?;
    let subnets = subnets.into_iter().map(|(name, range)| Taken { range, holder: format!("Docker's network {name}") });
    let clusters = clusters.into_iter().map(|(name, range)| Taken { range, holder: format!("the cluster on {name}") });
    Ok(subnets.chain(clusters).collect())
}

#[cfg(test)]
mod tests {
    use nodeproof_model::EngineKind;
    use nodeproof_plan::ranges::overlap;

    use super::*;

    async fn take(home: &Home, name: &str, yaml: &str) -> Result<(Resolved, Claim), Error> {
        let scenario = Scenario::parse("s.yaml", yaml.as_bytes(), |_| unreachable!()).unwrap();
        reserve_beside(home, &scenario, &Flags { cluster: name.into(), ..Flags::default() }, Vec::new()).await
    }

    /// The locks are the kernel's, on files that each opens for itself, so threads contend as processes do.
    #[test]
    fn many_at_once_get_disjoint_ranges_and_one_name_goes_to_one() {
        let root = tempfile::tempdir().unwrap();
        let home = Home::at(root.path());
        let taken: Vec<_> = std::thread::scope(|scope| {
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let home = &home;
            let one =
                |index: u32| scope.spawn(move || runtime().block_on(take(home, &format!("c{}", index / 2), "{}")).ok());
            (0..24).map(one).collect::<Vec<_>>().into_iter().filter_map(|thread| thread.join().unwrap()).collect()
        });
        let all: Vec<_> =
            taken.iter().flat_map(|(resolved, _)| Ranges::of(&resolved.plan).all().collect::<Vec<_>>()).collect();
        assert_eq!(taken.len(), 12);
        assert!(all.iter().all(|one| all.iter().filter(|other| overlap(*one, **other)).count() == 1), "{all:?}");
    }

    #[tokio::test]
    async fn a_range_is_freed_when_nothing_can_be_using_it_and_no_sooner() {
        const ONE: &str = "ranges: {pods: {from: 10.200.0.0/16}}";
        let root = tempfile::tempdir().unwrap();
        let home = &Home::at(root.path());
        let is_exhausted =
            async || take(home, "other", ONE).await.is_err_and(|error| error.to_string().contains("cluster a"));

        let (_, claim) = take(home, "a", ONE).await.unwrap();
        assert!(is_exhausted().await);
        drop(claim);
        assert!(!is_exhausted().await, "a process that died before it made anything holds nothing");

        let (resolved, claim) = take(home, "a", ONE).await.unwrap();
        claim.save(&State::new(resolved.plan, EngineKind::Host, "").unwrap()).unwrap();
        drop(claim);
        assert!(is_exhausted().await, "one that died later has left a cluster");
        fs::write(State::directory(home, "a").unwrap().join("cluster.json"), "{ damaged").unwrap();
        assert!(is_exhausted().await);
        Claim::take(home, "a").unwrap().unwrap().forget().unwrap();
        assert!(!is_exhausted().await);
    }
}
