//! Reads a scenario, and the base that it names, from disk.

use std::{fs::File, io::Read, path::Path};

use nodeproof_plan::{Invalid, MAX_FILE_BYTES, Scenario};

pub fn scenario(path: &Path) -> Result<Scenario, Invalid> {
    let (name, bytes) = read(path)?;
    Scenario::parse(&name, &bytes, |base| read(&path.parent().unwrap_or(Path::new("")).join(base)))
}

fn read(path: &Path) -> Result<(String, Vec<u8>), Invalid> {
    // One byte past the limit is enough for the parser to refuse it.
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| Invalid(format!("{name}: {error}")))?;
    Ok((name, bytes))
}
