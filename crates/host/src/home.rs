//! The user's cache and state directories.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};

use crate::Lock;

/// The cache holds what can be made again. The state holds what describes live clusters.
#[derive(Clone, Debug)]
pub struct Home {
    cache: PathBuf,
    state: PathBuf,
}

impl Home {
    /// Both under `NODEPROOF_HOME` if that is set, or else in the XDG directories.
    pub fn locate() -> Result<Home> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        if let Some(root) = variable("NODEPROOF_HOME") {
            return Ok(Home::at(&std::path::absolute(root)?));
        }
        let xdg = |name, default| {
            let base =
                variable(name).filter(|path| path.is_absolute()).or_else(|| Some(env::home_dir()?.join(default)));
            base.map(|base| base.join("nodeproof")).context("there is no home directory; set NODEPROOF_HOME")
        };
        Ok(Home { cache: xdg("XDG_CACHE_HOME", ".cache")?, state: xdg("XDG_STATE_HOME", ".local/state")? })
    }

    pub fn at(root: &Path) -> Home {
        Home { cache: root.join("cache"), state: root.join("state") }
    }

    /// A directory in the cache, made if need be.
    pub fn cache(&self, name: &str) -> Result<PathBuf> {
        private_directory(self.cache.join(name))
    }

    /// A directory in the state, made if need be.
    pub fn state(&self, name: &str) -> Result<PathBuf> {
        private_directory(self.state.join(name))
    }

    /// A cache entry that `fill` makes once, however many processes ask for it.
    ///
    /// The entry counts only after `fill` has succeeded, so one that was cut short is made again.
    pub async fn cached<F>(&self, name: &str, fill: impl FnOnce(PathBuf) -> F) -> Result<PathBuf>
    where
        F: Future<Output = Result<()>>,
    {
        let _lock = Lock::wait(&self.cache("locks")?.join(name), Duration::from_secs(30 * 60)).await?;
        let directory = self.cache(name)?;
        let complete = directory.join(COMPLETE);
        if !complete.exists() {
            fs::remove_dir_all(&directory).with_context(|| format!("clearing {}", directory.display()))?;
            fill(self.cache(name)?).await?;
            crate::write_atomically(&complete, b"", 0o644)?;
        }
        Ok(directory)
    }

    pub(crate) fn has_cached(&self, name: &str) -> bool {
        self.cache("").is_ok_and(|cache| cache.join(name).join(COMPLETE).exists())
    }
}

/// Marks a cache entry that has been filled.
const COMPLETE: &str = "complete";

fn private_directory(path: PathBuf) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
    made.with_context(|| format!("cannot make {}; NODEPROOF_HOME names another place", path.display()))?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_half_made_entry_is_made_again_and_a_whole_one_is_not() {
        let root = tempfile::tempdir().unwrap();
        let home = Home::at(root.path());
        let half = home.cached("thing", async |path| {
            fs::write(path.join("half"), "")?;
            anyhow::bail!("cut short")
        });
        assert!(half.await.is_err());
        let path = home.cached("thing", async |path| Ok(fs::write(path.join("whole"), "")?)).await.unwrap();
        assert!(path.join("whole").exists() && !path.join("half").exists());
        assert_eq!(home.cached("thing", async |_| anyhow::bail!("made twice")).await.unwrap(), path);
    }
}
