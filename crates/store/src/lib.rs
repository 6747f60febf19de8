//! Run directories: one plain directory per run, which is the source of truth.
//!
//! A store may be read-only, and may be read while a run is going. Beside the runs it holds people's `notes`, and
//! two directories that can be deleted at any time: `.index` and `.staging`.

mod archive;
mod files;
mod import;
mod index;
pub mod limits;
mod notes;
mod prune;
mod redact;
mod staging;
mod writer;

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

pub use archive::inner_path;
pub use index::{Census, Index};
use nodeproof_model::{Event, FORMAT, Run};
use serde::Deserialize;
pub use writer::{RunWriter, new_id};

const EVENTS: &str = "events.jsonl";
const RECORD: &str = "run.json";
const EVIDENCE: &str = "evidence";
const NOTES: &str = "notes";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotFound(String),
    /// What was given is not fit to be taken.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    TooLarge(String),
    /// What was given would replace something else.
    #[error("{0}")]
    Conflict(String),
    #[error("the index has failed: {0}")]
    Index(#[from] rusqlite::Error),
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

    /// A run by its id.
    ///
    /// Where `run.json` is missing or damaged, as after a kill, the run is folded from its events.
    pub fn load(&self, name: &str) -> Result<Run, Error> {
        let directory = self.directory(name)?;
        let mut run = read_run(&directory)?;
        // A run is found by its directory's name, which someone may have changed.
        run.id = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(run)
    }

    fn directory(&self, name: &str) -> Result<PathBuf, Error> {
        if !self.holds(name) {
            return Err(Error::NotFound(format!("{} has no run {name:?}", self.root.display())));
        }
        Ok(self.root.join(name))
    }

    fn holds(&self, id: &str) -> bool {
        is_plain_name(id) && is_run(&self.root.join(id))
    }

    /// The name of everything in the store that may be a run, in no order.
    fn names(&self) -> Result<Vec<String>, Error> {
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(at(&self.root))?,
        };
        // A link to a run is no second run.
        let entries = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| is_plain_name(name)).collect())
    }

    /// Whether a process still has the run open, which tells it from one that was killed.
    pub fn is_being_written(&self, id: &str) -> bool {
        is_being_written(&self.root.join(id))
    }
}

fn is_being_written(directory: &Path) -> bool {
    let events = directory.join(EVENTS);
    let is_locked = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    events.is_file() && File::open(events).is_ok_and(is_locked)
}

fn is_run(directory: &Path) -> bool {
    [RECORD, EVENTS].iter().any(|file| directory.join(file).is_file())
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', '\0'])
}

/// Looks at the format alone, because the rest of a newer document may not parse.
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

fn read_run(directory: &Path) -> Result<Run, Error> {
    let (record, events) = (directory.join(RECORD), directory.join(EVENTS));
    match read_record(&record) {
        Err(error @ Error::Newer { .. }) => Err(error),
        Err(_) if !record.exists() => fold_events(&events),
        Err(error) => fold_events(&events).map_err(|_| error),
        whole => whole,
    }
}

fn read_whole(path: &Path) -> Result<Vec<u8>, Error> {
    let found = path.metadata().map_err(at(path))?;
    if !found.is_file() || found.len() > limits::FILE_BYTES {
        let reason = format!("it is not a file of at most {} MiB", limits::FILE_BYTES >> 20);
        return Err(Error::Damaged { path: path.to_owned(), reason });
    }
    fs::read(path).map_err(at(path))
}

fn read_record(path: &Path) -> Result<Run, Error> {
    let bytes = read_whole(path)?;
    // Some editors and shells begin a file with a byte-order mark.
    let json = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let run = serde_json::from_slice::<Run>(json);
    if !run.as_ref().is_ok_and(|run| run.format <= FORMAT) {
        check_format(path, json)?;
    }
    run.map_err(|error| Error::Damaged { path: path.to_owned(), reason: explain(&error) })
}

/// A format may gain probes and other values.
fn explain(error: &serde_json::Error) -> String {
    match error.to_string().split_once(", expected").filter(|(what, _)| what.starts_with("unknown variant")) {
        Some((what, _)) => format!("{what}; if a newer nodeproof wrote it, upgrade this one"),
        None => error.to_string(),
    }
}

fn fold_events(path: &Path) -> Result<Run, Error> {
    let bytes = read_whole(path)?;
    let damaged = |reason| Error::Damaged { path: path.to_owned(), reason };
    let mut events: Vec<Event> = Vec::new();
    // A last line with no end was being written when the process died, or is being written now.
    for line in bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
        if events.is_empty() {
            check_format(path, line)?;
        }
        events.push(
            serde_json::from_slice(line)
                .map_err(|error| damaged(format!("event {}: {}", events.len() + 1, explain(&error))))?,
        );
    }
    Run::fold(&events).ok_or_else(|| damaged("it does not begin with the start of a run".to_owned()))
}

/// Writes a file so that a reader, or a crash, leaves all of it or none.
fn replace(path: &Path, content: &[u8]) -> Result<(), Error> {
    let partial = path.with_added_extension("partial");
    let write = || {
        let mut file = File::create(&partial)?;
        file.write_all(content).and_then(|()| file.sync_all())?;
        fs::rename(&partial, path)
    };
    write().map_err(at(path)).inspect_err(|_| drop(fs::remove_file(&partial)))
}
