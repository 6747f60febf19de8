//! Locks between processes. The kernel drops one when its holder dies, so none goes stale.

use std::{
    fs::{File, TryLockError},
    path::Path,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result};

#[derive(Debug)]
#[must_use = "the lock is held only while this value lives"]
pub struct Lock(File);

impl Lock {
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
            // Only someone who asks whether it is held can be in the way, and just for an instant.
            for _ in (0..100).take_while(|_| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
                std::thread::sleep(Duration::from_millis(10));
            }
            std::io::Result::Ok(file)
        };
        open().with_context(|| format!("locking {}", path.display()))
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
