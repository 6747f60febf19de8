//! Root file systems from Debian's packages, by mmdebstrap.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use nodeproof_host::{Home, process, sha256};
use tokio::process::Command;

const SUITE: &str = "trixie";
const LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(Debug)]
pub struct Recipe {
    /// `minbase` installs and configures the packages. `extract` only unpacks them.
    pub variant: &'static str,
    pub packages: &'static str,
}

impl Recipe {
    /// Changes whenever the result would.
    pub fn key(&self) -> String {
        sha256(format!("{SUITE} {} {}", self.variant, self.packages))[..12].to_owned()
    }

    /// The file system as a tar file in the cache.
    pub async fn tar(&self, home: &Home) -> Result<PathBuf> {
        let name = format!("debian-{}", self.key());
        let directory =
            home.cached(&name, |directory| async move { self.build(home, &directory.join("root.tar")).await });
        Ok(directory.await?.join("root.tar"))
    }

    pub async fn build(&self, home: &Home, tar: &Path) -> Result<()> {
        let mut command = mmdebstrap(home).await?;
        command
            .args([format!("--variant={}", self.variant), format!("--include={}", self.packages)])
            .arg(SUITE)
            .arg(tar);
        process::output(&mut command, LIMIT).await.map(drop).context("getting Debian's packages")
    }
}

/// Whether a path is worth its place in an image.
pub(crate) fn is_useful(path: &Path) -> bool {
    let unused =
        ["usr/share/doc", "usr/share/man", "usr/share/locale", "usr/share/info", "usr/lib/x86_64-linux-gnu/gconv"];
    !unused.iter().any(|prefix| path.starts_with(prefix))
        && path.parent().is_none_or(|parent| !parent.starts_with("dev"))
}

/// The one on PATH, or else one that apt unpacks into our cache without installing anything.
async fn mmdebstrap(home: &Home) -> Result<Command> {
    if let Ok(program) = which::which("mmdebstrap") {
        return Ok(Command::new(program));
    }
    let unpacked = home.cached("mmdebstrap", |directory| async move {
        let script = include_str!("../assets/unpack-mmdebstrap.sh");
        process::output(Command::new("sh").args(["-c", script]).current_dir(directory), LIMIT).await.map(drop)
    });
    let root = unpacked.await.context("mmdebstrap is not on PATH and apt cannot supply it; install it")?.join("root");
    let mut command = Command::new(root.join("usr/bin/mmdebstrap"));
    command.arg("--keyring").arg(root.join("usr/share/keyrings/debian-archive-keyring.gpg"));
    Ok(command)
}
