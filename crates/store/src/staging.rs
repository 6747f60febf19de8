//! A place on the store's own file system, from and to which a whole run can be moved in one step.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{Error, Store, at};

const PATIENCE: Duration = Duration::from_secs(60);

/// One process has it at a time. It is empty when taken, whatever the last one left, and emptied when dropped.
pub(crate) struct Staging {
    directory: PathBuf,
    _lock: File,
}

impl Store {
    pub(crate) fn stage(&self) -> Result<Staging, Error> {
        let (parent, start) = (self.root.join(".staging"), Instant::now());
        let (directory, path) = (parent.join("work"), parent.join("lock"));
        fs::create_dir_all(&parent).map_err(at(&parent))?;
        let lock = File::options().create(true).append(true).open(&path).map_err(at(&path))?;
        while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            if start.elapsed() > PATIENCE {
                let why = std::io::Error::other("another nodeproof has been changing this store for a minute");
                return Err(at(&self.root)(why));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir(&directory).map_err(at(&directory))?;
        Ok(Staging { directory, _lock: lock })
    }
}

impl Staging {
    pub fn path(&self) -> &Path {
        &self.directory
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // The next to take it tries again.
        let _ = fs::remove_dir_all(&self.directory);
    }
}
