//! Takes runs in from directories and archives: all of them, or none.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use nodeproof_analysis::history::Imported;

use crate::{
    EVENTS, EVIDENCE, Error, NOTES, RECORD, Store,
    archive::{self, Allowance},
    at, files, is_run, limits,
    record::read_run,
};

/// The search for runs, which leaves a copy of each in the staging directory.
struct Search<'a> {
    staging: &'a Path,
    used: Allowance,
    places: usize,
    /// Each copy by its run's id, with what the user calls its source.
    found: BTreeMap<String, (PathBuf, String)>,
}

impl Store {
    /// Each source is a path, and what to call it in an error. It is a zip, or a directory with runs or zips at any depth.
    pub fn import(&self, sources: &[(PathBuf, String)]) -> Result<Imported, Error> {
        if let Some((_, label)) = sources.iter().find(|(path, _)| !path.exists()) {
            return Err(Error::NotFound(format!("{label} does not exist")));
        }
        let staging = self.stage()?;
        let mut search =
            Search { staging: staging.path(), used: Allowance::default(), places: 0, found: BTreeMap::new() };
        for (path, label) in sources {
            let is_record = path.file_name().is_some_and(|name| name == RECORD || name == EVENTS);
            let path = path.canonicalize().map_err(at(path))?;
            if search.visit(path.parent().filter(|_| is_record).unwrap_or(&path), label, 0, 0)? == 0 {
                return Err(Error::Refused(format!("{label} holds no run: there is no {RECORD} or {EVENTS} in it")));
            }
        }
        let mut imported = Imported::default();
        for (id, (copy, label)) in &search.found {
            let place = self.root.join(id);
            if place.symlink_metadata().is_err() {
                imported.added.push(id.clone());
            } else if is_same(copy, &place) {
                imported.unchanged.push(id.clone());
            } else {
                return Err(Error::Conflict(format!("{label}: the store has a different run with the id {id}")));
            }
        }
        for (done, id) in imported.added.iter().enumerate() {
            if let Err(error) = fs::rename(&search.found[id].0, self.root.join(id)) {
                imported.added[..done].iter().for_each(|id| drop(fs::rename(self.root.join(id), &search.found[id].0)));
                return Err(at(&self.root.join(id))(error));
            }
        }
        File::open(&self.root).and_then(|root| root.sync_all()).map_err(at(&self.root))?;
        Ok(imported)
    }
}

impl Search<'_> {
    fn new_place(&mut self) -> PathBuf {
        self.places += 1;
        self.staging.join(self.places.to_string())
    }

    /// Gives the number of runs that it came upon.
    fn visit(&mut self, path: &Path, label: &str, depth: usize, nesting: usize) -> Result<usize, Error> {
        if depth > limits::DEPTH || nesting > limits::NESTING {
            return Err(Error::TooLarge(format!("{label} lies too deep in directories or archives")));
        }
        if path.is_file() {
            let place = self.new_place();
            archive::unpack(path, label, &place, &mut self.used)?;
            return self.visit(&place, label, 0, nesting + 1);
        }
        if is_run(path) {
            return self.take_all(path, label);
        }
        let mut entries: Vec<_> = fs::read_dir(path).and_then(Iterator::collect::<io::Result<_>>).map_err(at(path))?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let mut count = 0;
        for entry in entries {
            let (name, kind) = (entry.file_name().to_string_lossy().into_owned(), entry.file_type().map_err(at(path))?);
            // macOS adds a `._NAME` beside each file that it packs.
            let is_zip = kind.is_file() && name.to_ascii_lowercase().ends_with(".zip") && !name.starts_with('.');
            if is_zip || kind.is_dir() && name != ".staging" {
                count +=
                    self.visit(&entry.path(), &format!("{}/{name}", label.trim_end_matches('/')), depth + 1, nesting)?;
            }
        }
        Ok(count)
    }

    /// Takes a run, and any that lie in its directory. Every other file is of the run that is nearest above it.
    fn take_all(&mut self, directory: &Path, label: &str) -> Result<usize, Error> {
        let mut runs: BTreeMap<PathBuf, Vec<(String, fs::Metadata)>> = BTreeMap::new();
        for (name, kind) in files::beneath(directory)? {
            let mut above = Path::new(&name).ancestors().skip(1);
            let home = above.find(|place| is_run(&directory.join(place))).unwrap_or(Path::new(""));
            let within = Path::new(&name).strip_prefix(home).unwrap_or(Path::new(&name));
            runs.entry(home.to_owned()).or_default().push((within.display().to_string(), kind));
        }
        for (home, files) in &runs {
            let label = format!("{label}/{}", home.display());
            self.take(&directory.join(home), label.trim_end_matches('/'), files)?;
        }
        Ok(runs.len())
    }

    fn take(&mut self, directory: &Path, label: &str, files: &[(String, fs::Metadata)]) -> Result<(), Error> {
        let copy = self.new_place();
        for (name, kind) in files {
            if !kind.is_file() {
                return Err(Error::Refused(format!("{label}: {name:?} is a link or a special file")));
            }
            if kind.len() > limits::FILE_BYTES {
                return Err(Error::TooLarge(format!(
                    "{label}: {name:?} has more than {} MiB",
                    limits::FILE_BYTES >> 20
                )));
            }
            let (from, to) = (directory.join(name), copy.join(name));
            let mut source = File::open(&from).map_err(at(&from))?;
            let write = |mut file| io::copy(&mut source, &mut file).and_then(|_| File::sync_all(&file));
            archive::create(&to).and_then(write).map_err(at(&to))?;
        }
        let run = read_run(&copy)
            .map_err(|error| Error::Refused(error.to_string().replacen(&copy.display().to_string(), label, 1)))?;
        let id = run.id;
        if run.finished_at.is_none() && crate::is_being_written(directory) {
            return Err(Error::Conflict(format!("{label}: run {id} is still going; wait for its end")));
        }
        if !is_fit(&id) {
            let rule = "up to 100 letters, digits, hyphens and underscores";
            return Err(Error::Refused(format!(
                "{label}: {:?} cannot be a run's id, which is {rule}",
                nodeproof_model::text::head(&id, 120)
            )));
        }
        match self.found.get(&id) {
            Some((other, _)) if is_same(&copy, other) => Ok(()),
            Some((_, other)) => {
                Err(Error::Conflict(format!("{label} and {other} are different runs with the id {id}")))
            }
            None => {
                self.found.insert(id, (copy, label.to_owned()));
                Ok(())
            }
        }
    }
}

fn is_fit(id: &str) -> bool {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && (1..=100).contains(&id.len()) && !["latest", NOTES].contains(&id.to_ascii_lowercase().as_str())
}

/// Whether `known` has the same record, and all the evidence that `new` has.
fn is_same(new: &Path, known: &Path) -> bool {
    let has = |name: &String| fs::read(new.join(name)).ok() == fs::read(known.join(name)).ok();
    let mut evidence = files::beneath(new).into_iter().flatten().filter(|(name, _)| name.starts_with(EVIDENCE));
    matches!((read_run(new), read_run(known)), (Ok(new), Ok(known)) if new == known)
        && evidence.all(|(name, _)| has(&name))
}
