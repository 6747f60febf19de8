//! Run directories: one plain directory per run, which is the source of truth.
//!
//! Reading never writes, so a store may be read-only, and may be read while a run is going.

mod redact;
mod writer;

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use nodeproof_model::{Event, FORMAT, Listing, Run, Unreadable};
use serde::Deserialize;
pub use writer::{RunWriter, new_id};

const EVENTS: &str = "events.jsonl";
const RECORD: &str = "run.json";
const EVIDENCE: &str = "evidence";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    #[error("{} is in format {found}, and this nodeproof reads up to format {FORMAT}; upgrade it", path.display())]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error("{}: {reason}", path.display())]
    Io { path: PathBuf, reason: io::Error },
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |reason| Error::Io { path: path.to_owned(), reason }
}

#[derive(Clone, Debug)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn new(root: impl Into<PathBuf>) -> Store {
        Store { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Every run, newest first. One that cannot be read is named, and hides no other.
    pub fn list(&self) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        for id in self.ids()? {
            match self.load(&id) {
                Ok(run) => listing.runs.push(run.summary(run.finished_at.is_none() && self.is_being_written(&id))),
                Err(error) => listing.unreadable.push(Unreadable { id, error: error.to_string() }),
            }
        }
        Ok(listing)
    }

    /// A run by its id, or the newest for `latest`.
    ///
    /// Where `run.json` is missing or damaged, as after a kill, the run is folded from its events.
    pub fn load(&self, name: &str) -> Result<Run, Error> {
        let directory = self.directory(name)?;
        let (record, events) = (directory.join(RECORD), directory.join(EVENTS));
        let mut run = match read_record(&record) {
            Ok(run) => run,
            Err(error @ Error::Newer { .. }) => return Err(error),
            Err(_) if !record.exists() => fold_events(&events)?,
            Err(error) => fold_events(&events).map_err(|_| error)?,
        };
        // A run is found by its directory's name, which someone may have changed.
        run.id = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(run)
    }

    /// The text of one of a run's evidence files.
    pub fn evidence(&self, name: &str, file: &str) -> Result<String, Error> {
        let directory = self.directory(name)?.join(EVIDENCE);
        let path = directory.join(file);
        // Links are not followed: a run from elsewhere must not reveal files of this machine.
        let is = |path: &Path, kind: fn(&fs::Metadata) -> bool| path.symlink_metadata().is_ok_and(|found| kind(&found));
        if !is_plain_name(file) || !is(&directory, fs::Metadata::is_dir) || !is(&path, fs::Metadata::is_file) {
            return Err(Error::NotFound(format!("run {name} has no evidence file {file:?}")));
        }
        Ok(String::from_utf8_lossy(&fs::read(&path).map_err(at(&path))?).into_owned())
    }

    fn directory(&self, name: &str) -> Result<PathBuf, Error> {
        let root = self.root.display();
        if name == "latest" {
            let newest = self.ids()?.into_iter().next();
            return newest
                .map(|id| self.root.join(id))
                .ok_or_else(|| Error::NotFound(format!("{root} has no runs yet")));
        }
        if !self.holds(name) {
            return Err(Error::NotFound(format!("{root} has no run {name:?}")));
        }
        Ok(self.root.join(name))
    }

    fn holds(&self, id: &str) -> bool {
        is_plain_name(id) && [RECORD, EVENTS].iter().any(|file| self.root.join(id).join(file).exists())
    }

    fn ids(&self) -> Result<Vec<String>, Error> {
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.root))?,
        };
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut ids: Vec<String> = names.filter(|name| self.holds(name)).collect();
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(ids)
    }

    fn is_being_written(&self, id: &str) -> bool {
        let events = File::open(self.root.join(id).join(EVENTS));
        events.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', '\0'])
}

/// Looks at the format alone first, because the rest of a newer document may not parse.
fn check_format(path: &Path, json: &[u8]) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    match serde_json::from_slice(json) {
        Ok(Header { format }) if format > FORMAT => Err(Error::Newer { path: path.to_owned(), found: format }),
        _ => Ok(()),
    }
}

fn read_record(path: &Path) -> Result<Run, Error> {
    let bytes = fs::read(path).map_err(at(path))?;
    check_format(path, &bytes)?;
    serde_json::from_slice(&bytes).map_err(|error| Error::Damaged { path: path.to_owned(), reason: error.to_string() })
}

fn fold_events(path: &Path) -> Result<Run, Error> {
    let bytes = fs::read(path).map_err(at(path))?;
    let damaged = |reason| Error::Damaged { path: path.to_owned(), reason };
    let mut events: Vec<Event> = Vec::new();
    // A last line with no end was being written when the process died, or is being written now.
    for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        if events.is_empty() {
            check_format(path, line)?;
        }
        events.push(
            serde_json::from_slice(line).map_err(|error| damaged(format!("event {}: {error}", events.len() + 1)))?,
        );
    }
    Run::fold(&events).ok_or_else(|| damaged("it does not begin with the start of a run".to_owned()))
}
