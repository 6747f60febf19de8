//! Finds a kept cluster by its name, and holds its engine.

use anyhow::{Context as _, Result};
use nodeproof_host::Home;
use nodeproof_provision::{
    Cluster,
    cluster::state::{Claim, State},
};

use crate::{Error, machine::engines::Lease};

pub(crate) fn load(home: &Home, name: &str) -> Result<State, Error> {
    match State::load(home, &nodeproof_plan::cluster_name(name)?)? {
        Some(state) => Ok(state),
        None => Err(Error::Usage(match State::names(home)?.as_slice() {
            [] => format!("there is no cluster {name}; `e2e --keep --name {name}` makes one"),
            names => format!("there is no cluster {name}; there are {}", names.join(", ")),
        })),
    }
}

pub(crate) fn claim(home: &Home, name: &str) -> Result<(State, Claim), Error> {
    // Before, so that no directory is made for a name that has no cluster; after, so that it is current.
    load(home, name)?;
    let claim = Claim::take(home, name)?.with_context(|| format!("another nodeproof is using cluster {name}"))?;
    Ok((load(home, name)?, claim))
}

/// A cluster together with a hold on its engine.
#[must_use = "call `close`, or a private engine may keep running"]
pub struct Opened {
    pub cluster: Cluster,
    lease: Lease,
}

impl Opened {
    pub async fn named(home: &Home, name: &str) -> Result<Opened, Error> {
        Ok(Opened::of(home, &load(home, name)?).await?)
    }

    pub(crate) async fn of(home: &Home, state: &State) -> Result<Opened> {
        let lease = Lease::of(home, state).await?;
        Ok(Opened { cluster: Cluster::new(lease.engine().clone(), state.plan.clone(), &state.id), lease })
    }

    pub async fn close(self) -> Result<()> {
        drop(self.cluster);
        self.lease.close().await
    }
}
