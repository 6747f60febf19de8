//! Writes one run as it happens.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use nodeproof_model::{Event, Evidence, EvidenceFile, Run, text};

use crate::{EVENTS, EVIDENCE, Error, RECORD, Store, at, redact, replace};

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
            // A reader may have it for an instant. Where the file system has no locks, a live run merely reads as interrupted.
            for _ in (0..100).take_while(|_| matches!(events.try_lock(), Err(TryLockError::WouldBlock))) {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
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
        let file = format!("{:03}-{}.txt", self.evidence_count, text::slug(&evidence.title));
        let path = self.directory.join(EVIDENCE).join(&file);
        fs::write(&path, text::tail(&redact::text(&evidence.text), MAX_EVIDENCE_BYTES)).map_err(at(&path))?;
        Ok(EvidenceFile { title: evidence.title.clone(), file })
    }

    /// Writes the reports, which are given by file name.
    pub fn report(&self, reports: &[(&str, String)]) -> Result<(), Error> {
        reports.iter().try_for_each(|(name, content)| replace(&self.directory.join(name), content.as_bytes()))
    }

    /// Writes the reports, and last of all `run.json`.
    pub fn finish(&mut self, run: &Run, reports: &[(&str, String)]) -> Result<(), Error> {
        self.events.sync_all().map_err(at(&self.directory.join(EVENTS)))?;
        self.report(reports)?;
        let json = serde_json::to_string_pretty(run).map_err(|error| at(&self.directory)(error.into()))?;
        replace(&self.directory.join(RECORD), (json + "\n").as_bytes())
    }
}
