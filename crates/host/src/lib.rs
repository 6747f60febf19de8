//! What nodeproof does on the user's machine: its directories and locks, child processes,
//! downloads, conda packages and image archives. Knows nothing of Docker or Kubernetes.

pub mod archive;
pub mod conda;
pub mod download;
pub mod freezer;
mod home;
mod lock;
pub mod process;

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
pub use home::Home;
pub use lock::Lock;
use sha2::{Digest, Sha256};

/// Gives `work` a deadline. `what` completes "gave up … after".
pub async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(anyhow!("gave up {what} after {limit:?}")))
}

/// Repeats `attempt` until it succeeds. At the deadline the error is that of the last attempt.
pub async fn retry<T, F>(limit: Duration, what: &str, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    const PACE: Duration = Duration::from_millis(100);
    let start = Instant::now();
    loop {
        match within(limit.saturating_sub(start.elapsed()).max(10 * PACE), what, attempt()).await {
            Err(_) if start.elapsed() < limit => tokio::time::sleep((start.elapsed() / 4).clamp(PACE / 5, PACE)).await,
            outcome => return outcome.with_context(|| format!("gave up {what} after {limit:?}")),
        }
    }
}

/// Runs file work that takes long enough to hold up other tasks.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn sha256_of_file(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .with_context(|| format!("reading {}", path.display()))?;
    Ok(hex::encode(hasher.finalize()))
}

/// Writes a file so that a reader, or a crash, finds all of it or none. `mode` is Unix's, less the umask.
pub fn write_atomically(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let (directory, mode) = (path.parent().unwrap_or(Path::new(".")), PermissionsExt::from_mode(mode));
    let write = || -> io::Result<()> {
        let mut file = tempfile::Builder::new().permissions(mode).tempfile_in(directory)?;
        file.as_file_mut().write_all(bytes).and_then(|()| file.as_file().sync_all())?;
        // Closed before it gets its name, or running it could fail as "text file busy".
        Ok(file.into_temp_path().persist(path)?)
    };
    write().with_context(|| format!("writing {}", path.display()))
}

/// Chooses rustls's cryptography for this process. Call it before the first TLS client is made.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is what kube uses and needs no CMake")]
pub fn init_tls() {
    // An error means that a provider has been chosen already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_retry_ends_with_the_last_error() {
        let mut count = 0;
        let outcome: Result<()> = retry(Duration::from_millis(250), "counting", || {
            count += 1;
            std::future::ready(Err(anyhow!("attempt {count}")))
        })
        .await;
        assert_eq!(format!("{:#}", outcome.unwrap_err()), format!("gave up counting after 250ms: attempt {count}"));
    }
}
