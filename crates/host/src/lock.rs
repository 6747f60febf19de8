//! Locks between processes. The kernel drops one when its holder dies, so none goes stale.

use std::{
    fs::{File, TryLockError},
    io,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};

#[derive(Debug)]
#[must_use = "the lock is held only while this value lives"]
pub struct Lock(File);

impl Lock {
    /// Far longer than someone has a lock who only asks whether it is held.
    pub const INSTANT: Duration = Duration::from_secs(5);

    /// Takes the lock for this holder alone, or gives `None` if anyone else has it.
    pub fn try_exclusive(path: &Path) -> Result<Option<Lock>> {
        Lock::attempt(path, File::try_lock)
    }

    /// Takes the lock beside other sharers, or gives `None` if someone has it alone.
    pub fn try_shared(path: &Path) -> Result<Option<Lock>> {
        Lock::attempt(path, File::try_lock_shared)
    }

    /// Takes a lock that no one else has any business holding.
    pub fn for_self(path: &Path) -> Result<Lock> {
        Lock::uncontested(path).map(Lock)
    }

    /// The same for a child to inherit as its standard input. It is held until the child ends, whatever becomes of us.
    pub fn for_child(path: &Path) -> Result<Stdio> {
        Lock::uncontested(path).map(Stdio::from)
    }

    fn uncontested(path: &Path) -> Result<File> {
        let open = || {
            let file = File::options().create(true).append(true).read(true).open(path)?;
            Lock::patiently(&file, Lock::INSTANT)?.map(|()| file)
        };
        open().with_context(|| format!("locking {}", path.display()))
    }

    /// Waits for a file's lock, and fails if it is not had in time. The inner error is a file system's that has no locks.
    pub fn patiently(file: &File, limit: Duration) -> io::Result<io::Result<()>> {
        let start = Instant::now();
        loop {
            match file.try_lock() {
                Err(TryLockError::WouldBlock) if start.elapsed() < limit => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other(format!("another nodeproof has held its lock for {limit:?}")));
                }
                taken => return Ok(taken.map_err(Into::into)),
            }
        }
    }

    /// Whether someone has the lock alone. It creates no file, and so is no obstacle to removing the directory.
    pub fn is_held(path: &Path) -> bool {
        let ask = |file: File| file.try_lock_shared().map(|()| file.unlock());
        matches!(File::open(path).map(ask), Ok(Err(TryLockError::WouldBlock)))
    }

    pub async fn wait(path: &Path, limit: Duration) -> Result<Lock> {
        let attempt = || async { Lock::try_exclusive(path).transpose().context("another nodeproof holds it") };
        crate::retry(limit, &format!("waiting for {}", path.display()), attempt).await?
    }

    fn attempt(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Lock>> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.with_context(|| format!("opening {}", path.display()))?;
        match lock(&file) {
            Ok(()) => Ok(Some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("locking {}", path.display())),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a child that is being spawned shares the file until it execs.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_one_goes_on_without_a_lock_that_another_keeps() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let held = Lock::for_self(file.path()).unwrap();
        let error = Lock::for_child(file.path()).unwrap_err();
        assert!(format!("{error:#}").contains("another nodeproof has held its lock"), "{error:#}");
        drop(held);
        assert!(Lock::for_child(file.path()).is_ok());
    }
}
