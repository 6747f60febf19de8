//! Writes one run as it happens.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use nodeproof_model::{Event, Evidence, EvidenceFile, Run, text};

use crate::{EVENTS, EVIDENCE, Error, RECORD, Store, at, redact};

const MAX_EVIDENCE_BYTES: usize = 64 * 1024;

/// An id that sorts by time and is unique across machines.
pub fn new_id(now: Timestamp) -> String {
    format!("{}-{:03}{:07x}", now.strftime("%Y%m%d-%H%M%S"), now.subsec_millisecond(), fastrand::u32(..1 << 28))
}

/// Holds a lock on the run's events, by which readers tell a live run from a killed one.
#[derive(Debug)]
pub struct RunWriter {
    directory: PathBuf,
    events: File,
    evidence_count: u32,
}

impl Store {
    pub fn create(&self, id: &str) -> Result<RunWriter, Error> {
        let directory = self.root.join(id);
        fs::create_dir_all(&self.root).map_err(at(&self.root))?;
        let create = || -> io::Result<File> {
            fs::create_dir(&directory)?;
            fs::create_dir(directory.join(EVIDENCE))?;
            let events = File::options().append(true).create_new(true).open(directory.join(EVENTS))?;
            // Where the file system has no locks, a live run merely reads as interrupted.
            let _ = events.try_lock();
            Ok(events)
        };
        Ok(RunWriter { events: create().map_err(at(&directory))?, directory, evidence_count: 0 })
    }
}

impl RunWriter {
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Removes credentials from an event and appends it. The event is redacted even if that fails.
    pub fn append(&mut self, event: &mut Event) -> Result<(), Error> {
        let mut append = || -> io::Result<()> {
            let mut json = serde_json::to_value(&*event)?;
            redact::json(&mut json);
            let line = format!("{json}\n");
            *event = serde_json::from_value(json)?;
            self.events.write_all(line.as_bytes())
        };
        append().map_err(at(&self.directory.join(EVENTS)))
    }

    /// Stores the end of a piece of evidence, without credentials.
    pub fn add_evidence(&mut self, evidence: &Evidence) -> Result<EvidenceFile, Error> {
        self.evidence_count += 1;
        let words = evidence.title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let slug: String = words.collect::<Vec<_>>().join("-").to_lowercase().chars().take(80).collect();
        let file = format!("{:03}-{slug}.txt", self.evidence_count);
        let path = self.directory.join(EVIDENCE).join(&file);
        fs::write(&path, text::tail(&redact::text(&evidence.text), MAX_EVIDENCE_BYTES)).map_err(at(&path))?;
        Ok(EvidenceFile { title: evidence.title.clone(), file })
    }

    /// Writes the reports, given by file name, and last of all `run.json`.
    pub fn finish(&mut self, run: &Run, reports: &[(&str, String)]) -> Result<(), Error> {
        self.events.sync_all().map_err(at(&self.directory.join(EVENTS)))?;
        for (name, content) in reports {
            self.replace(name, content.as_bytes())?;
        }
        let json = serde_json::to_string_pretty(run).map_err(|error| at(&self.directory)(error.into()))?;
        self.replace(RECORD, (json + "\n").as_bytes())
    }

    fn replace(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        let (path, partial) = (self.directory.join(name), self.directory.join(format!("{name}.partial")));
        let write = || {
            let mut file = File::create(&partial)?;
            file.write_all(content).and_then(|()| file.sync_all())?;
            fs::rename(&partial, &path)
        };
        write().map_err(at(&path)).inspect_err(|_| drop(fs::remove_file(&partial)))
    }
}
