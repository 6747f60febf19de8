//! Removes what killed runs have left. A live run's things and a kept cluster are never that.

use std::time::Duration;

use anyhow::Result;
use nodeproof_host::{Home, Lock};
use nodeproof_model::{Condition, EventKind};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::cluster::state::{Claim, State};
use nodeproof_verify::explained;
use tokio_util::sync::CancellationToken;

use crate::{
    machine::{clusters, leases, namespaces},
    run::recorder::Recorder,
};

/// What was found, and whether it is gone now.
pub type Leftover = (String, Result<()>);

/// The clusters of killed runs, and the names and ranges that such runs had only reserved.
///
/// Cancelling leaves those that it has not begun on.
pub(crate) async fn clusters(home: &Home, cancel: &CancellationToken) -> Result<Vec<Leftover>> {
    sweep(home, |state| !state.kept && !cancel.is_cancelled()).await
}

async fn sweep(home: &Home, is_unwanted: impl Fn(State) -> bool + Copy) -> Result<Vec<Leftover>> {
    // Whoever sweeps holds the claims of what is being removed, and another run may be about to take those names.
    let (_sweeping, mut found) =
        (Lock::wait(&home.state("")?.join("sweep.lock"), Duration::from_mins(10)).await?, Vec::new());
    State::tidy(home)?;
    for name in State::places(home)? {
        let is_abandoned = || State::load(home, &name).is_ok_and(|state| state.is_none_or(is_unwanted));
        if Claim::is_held(home, &name)? || !is_abandoned() {
            continue;
        }
        // Under this lock no run is between making its directory and taking its claim.
        let reserving = leases::lock(home).await?;
        let Some(claim) = Claim::take(home, &name)?.filter(|_| is_abandoned()) else { continue };
        match State::load(home, &name)? {
            Some(state) => {
                drop(reserving);
                found.push((format!("cluster {name}"), clusters::remove(home, &state, &claim).await));
            }
            None => claim.forget()?,
        }
    }
    if PrivateEngine::is_running(home).await? {
        // The last to let go stops it.
        PrivateEngine::acquire(home).await?.release().await?;
    }
    Ok(found)
}

/// All that `down --all` removes beside whole clusters.
pub async fn the_rest(home: &Home) -> Result<Vec<Leftover>> {
    let mut found = sweep(home, |_| false).await?;
    found.extend(namespaces::clear(home, None).await?);
    Ok(found)
}

pub(crate) fn record(recorder: &Recorder, leftovers: impl IntoIterator<Item = Leftover>) {
    for (what, removed) in leftovers {
        let (reason, message) = match removed {
            Ok(()) => ("LeftoverRemoved", format!("An earlier run had left {what}. It is gone now.")),
            Err(error) => ("LeftoverRemains", format!("An earlier run has left {what}: {}", explained(&error))),
        };
        recorder.emit(EventKind::Condition { condition: Condition::unmet("NothingWasLeft", reason, message) });
    }
}
