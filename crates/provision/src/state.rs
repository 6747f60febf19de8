//! What the user's state directory says of each cluster. It belongs to no store.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use nodeproof_host::{Home, Lock, write_atomically};
use nodeproof_model::{EngineKind, Environment, Plan};
use serde::{Deserialize, Serialize};

use crate::random_text;

const FORMAT: u32 = 1;
const FILE: &str = "cluster.json";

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
        let advice = "to give the cluster up, remove its containers and networks, and then that directory";
        read().with_context(|| format!("reading {} ({advice})", path.display()))
    }

    /// A cluster's own directory. Only the user can read it, and it goes when the cluster does.
    pub fn directory(home: &Home, name: &str) -> Result<PathBuf> {
        Ok(home.state("clusters")?.join(name))
    }

    /// The names of all clusters, in order.
    pub fn names(home: &Home) -> Result<Vec<String>> {
        let entries = fs::read_dir(home.state("clusters")?)?.flatten().filter(|entry| entry.path().join(FILE).exists());
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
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
        let directory = home.state(&format!("clusters/{name}"))?;
        // Whoever only asks whether it is held has the lock for an instant.
        for _ in 0..5 {
            if let Some(lock) = Lock::try_exclusive(&directory.join("lock"))? {
                return Ok(Some(Claim { directory, _lock: lock }));
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Ok(None)
    }

    pub fn is_held(home: &Home, name: &str) -> Result<bool> {
        // Creates no file, which would get in the way of a teardown.
        let lock = fs::File::open(State::directory(home, name)?.join("lock"));
        Ok(lock.is_ok_and(|lock| {
            matches!(lock.try_lock_shared().map(|()| lock.unlock()), Err(fs::TryLockError::WouldBlock))
        }))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn save(&self, state: &State) -> Result<()> {
        write_atomically(&self.directory.join(FILE), &serde_json::to_vec_pretty(state)?, 0o600)
    }

    pub fn forget(&self) -> Result<()> {
        fs::remove_dir_all(&self.directory).with_context(|| format!("removing {}", self.directory.display()))
    }
}
