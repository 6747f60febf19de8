//! What the user's state directory says of each cluster. It belongs to no store.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeproof_host::{Home, Lock, write_atomically};
use nodeproof_model::{EngineKind, Environment, Plan};
use serde::{Deserialize, Serialize};

use crate::random_text;

const FORMAT: u32 = 1;
const FILE: &str = "cluster.json";
/// Begins the name of a directory that is being removed. No cluster's name has a dot.
const GONE: &str = ".gone-";

/// Written before anything is created on the engine, so that `down` can always find it all.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    format: u32,
    pub id: String,
    pub created_at: Timestamp,
    pub engine: EngineKind,
    pub engine_address: String,
    /// False while its first run is going, and for ever if that run was killed.
    pub kept: bool,
    /// Whether provisioning got to its end, so that there is something to check.
    pub complete: bool,
    /// Workers of the plan whose join is under way, or was killed.
    #[serde(default)]
    pub joining: Vec<String>,
    /// False for a cluster of a release whose routed network had no portmap plugin.
    #[serde(default)]
    pub maps_host_ports: bool,
    /// Those of the pod network's manifest, which the image of a later worker may hold in advance.
    #[serde(default)]
    pub network_images: Vec<String>,
    pub plan: Plan,
    pub environment: Environment,
}

impl State {
    pub fn new(plan: Plan, engine: EngineKind, engine_address: &str) -> Result<State> {
        Ok(State {
            format: FORMAT,
            id: random_text(16)?,
            created_at: Timestamp::now(),
            engine,
            engine_address: engine_address.to_owned(),
            kept: false,
            complete: false,
            joining: Vec::new(),
            maps_host_ports: true,
            network_images: Vec::new(),
            plan,
            environment: Environment::default(),
        })
    }

    /// `name` must be a valid cluster name.
    pub fn load(home: &Home, name: &str) -> Result<Option<State>> {
        let path = State::directory(home, name)?.join(FILE);
        let read = || {
            let json: serde_json::Value = match fs::read(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            let newer = json["format"].as_u64().is_some_and(|format| format > FORMAT.into());
            ensure!(!newer, "a newer nodeproof wrote it; upgrade this one");
            let mut state: State = serde_json::from_value(json)?;
            if state.plan.node_ranges.is_empty() {
                state.plan.node_ranges.clone_from(&state.environment.node_ranges);
            }
            Ok(Some(state))
        };
        read().with_context(|| format!("reading {} (`down --cluster {name}` gives the cluster up)", path.display()))
    }

    /// What is left of a state that no release could read.
    pub fn damaged(home: &Home, name: &str) -> Option<String> {
        let is_garbled = |error: anyhow::Error| error.is::<serde_json::Error>();
        State::load(home, name).err().is_some_and(is_garbled).then_some(())?;
        Some(String::from_utf8_lossy(&fs::read(State::directory(home, name).ok()?.join(FILE)).ok()?).into_owned())
    }

    /// A cluster's own directory. Only the user can read it, and it goes when the cluster does.
    pub fn directory(home: &Home, name: &str) -> Result<PathBuf> {
        Ok(home.state("clusters")?.join(name))
    }

    /// The names of all clusters, in order.
    pub fn names(home: &Home) -> Result<Vec<String>> {
        let mut names = State::places(home)?;
        names.retain(|name| State::directory(home, name).is_ok_and(|directory| directory.join(FILE).exists()));
        Ok(names)
    }

    /// The names that have a directory, in order. A run that has just begun has no more than that.
    pub fn places(home: &Home) -> Result<Vec<String>> {
        let entries = fs::read_dir(home.state("clusters")?)?.flatten().filter(|entry| entry.path().is_dir());
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| !name.starts_with(GONE));
        names.sort();
        Ok(names)
    }

    /// Finishes removals that were cut short.
    pub fn tidy(home: &Home) -> Result<()> {
        for entry in fs::read_dir(home.state("clusters")?)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(GONE) {
                // Its own run may be at it too.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        Ok(())
    }
}

/// The sole right to change a cluster or to probe it.
#[derive(Debug)]
pub struct Claim {
    directory: PathBuf,
    _lock: Lock,
}

impl Claim {
    /// Gives `None` if another process has the claim.
    pub fn take(home: &Home, name: &str) -> Result<Option<Claim>> {
        let start = Instant::now();
        loop {
            let directory = home.state(&format!("clusters/{name}"))?;
            match Lock::try_exclusive(&directory.join("lock")) {
                Ok(Some(lock)) if directory.exists() => return Ok(Some(Claim { directory, _lock: lock })),
                Err(error) if directory.exists() => return Err(error),
                _ if Claim::is_held(home, name)? || start.elapsed() > Lock::INSTANT => return Ok(None),
                // Someone is only asking whether it is held, or its holder has just forgotten it.
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    pub fn is_held(home: &Home, name: &str) -> Result<bool> {
        Ok(Lock::is_held(&State::directory(home, name)?.join("lock")))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn save(&self, state: &State) -> Result<()> {
        write_atomically(&self.directory.join(FILE), &serde_json::to_vec_pretty(state)?, 0o600)
    }

    pub fn forget(&self) -> Result<()> {
        // Moved away first, so that no one who comes for the claim meanwhile puts a file in the way.
        let gone = self.directory.with_file_name(format!("{GONE}{}", random_text(12)?));
        fs::rename(&self.directory, &gone).with_context(|| format!("removing {}", self.directory.display()))?;
        // What stays is taken for a leftover later.
        let _ = fs::remove_dir_all(gone);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_who_is_slow_to_ask_about_a_claim_does_not_have_it() {
        let root = tempfile::tempdir().unwrap();
        let home = Home::at(root.path());
        let asking = Lock::try_shared(&home.state("clusters/c").unwrap().join("lock")).unwrap();
        std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(200)), drop(asking)));
        let claim = Claim::take(&home, "c").unwrap();
        assert!(claim.is_some() && Claim::take(&home, "c").unwrap().is_none());
    }
}
