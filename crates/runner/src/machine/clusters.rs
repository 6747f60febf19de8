//! Kept clusters: listing and removing them.

use anyhow::Result;
use jiff::Timestamp;
use nodeproof_host::Home;
use nodeproof_model::{Cni, EngineKind};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::{
    Cluster,
    cluster::state::{Claim, State},
};
use serde::Serialize;

use crate::{
    Error, Opened,
    machine::{forwarding, opened},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub name: String,
    pub status: Status,
    pub workers: Vec<String>,
    pub kubernetes: Option<String>,
    pub cni: Option<Cni>,
    pub engine: Option<EngineKind>,
    pub created_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    Running,
    /// Its control plane or its engine is not running.
    Stopped,
    /// A run is making or probing it.
    InUse,
    /// The run that made it was killed.
    Abandoned,
    Unreadable,
}

pub async fn list(home: &Home) -> Result<Vec<Listed>> {
    let mut clusters = Vec::new();
    for name in State::names(home)? {
        let state = State::load(home, &name).ok().flatten();
        let status = match &state {
            None => Status::Unreadable,
            Some(_) if Claim::is_held(home, &name)? => Status::InUse,
            Some(state) if !state.kept => Status::Abandoned,
            Some(state) if is_running(home, state).await.unwrap_or(false) => Status::Running,
            Some(_) => Status::Stopped,
        };
        let state = state.as_ref();
        clusters.push(Listed {
            name,
            status,
            workers: state.map(|state| state.plan.worker_names()).unwrap_or_default(),
            kubernetes: state.and_then(|state| state.environment.kubernetes.clone()),
            cni: state.and_then(|state| state.environment.cni),
            engine: state.map(|state| state.engine),
            created_at: state.map(|state| state.created_at),
        });
    }
    Ok(clusters)
}

async fn is_running(home: &Home, state: &State) -> Result<bool> {
    // Asking must not start an engine.
    if state.engine == EngineKind::Private && !PrivateEngine::is_running(home).await? {
        return Ok(false);
    }
    let opened = Opened::of(home, state).await?;
    let running = opened.cluster.control_plane().is_running().await;
    opened.close().await.and(running)
}

pub async fn down(home: &Home, name: &str) -> Result<(), Error> {
    let (state, claim) = opened::claim(home, name)?;
    Ok(remove(home, &state, &claim).await?)
}

pub(crate) async fn remove(home: &Home, state: &State, claim: &Claim) -> Result<()> {
    let opened = Opened::of(home, state).await?;
    dismantle(home, &opened.cluster, claim).await.and(opened.close().await)
}

/// The state outlives a teardown that fails, so that a later command can try again.
pub(crate) async fn dismantle(home: &Home, cluster: &Cluster, claim: &Claim) -> Result<()> {
    let stopped = forwarding::stop(claim.directory()).await;
    let removed = async {
        cluster.tear_down(claim.directory()).await?;
        nodeproof_offline::clear_cut_builds(home, &cluster.engine).await
    };
    removed.await.and(stopped).and_then(|()| claim.forget())
}
