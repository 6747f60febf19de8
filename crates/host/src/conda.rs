//! Programs from conda-forge, through the user's micromamba and its settings.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::{Home, process, sha256};

/// Installs packages, without their dependencies, in the cache. Gives their `bin` directory.
pub async fn install(home: &Home, packages: &[String]) -> Result<PathBuf> {
    let list = packages.join(" ");
    let fill = |directory: PathBuf| async move {
        let micromamba = which::which("micromamba").ok().context("micromamba is not on PATH; install it")?;
        let mut command = Command::new(micromamba);
        command.args(["create", "--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"]);
        command.arg("--root-prefix").arg(home.cache("micromamba")?).arg("--prefix").arg(directory.join("env"));
        process::output(command.args(packages), Duration::from_secs(15 * 60)).await.map(drop)
    };
    let directory = home.cached(&entry(packages), fill).await;
    Ok(directory.with_context(|| format!("getting {list} from conda-forge"))?.join("env/bin"))
}

pub fn is_installed(home: &Home, packages: &[String]) -> bool {
    home.has_cached(&entry(packages))
}

fn entry(packages: &[String]) -> String {
    format!("conda-{}", &sha256(packages.join(" "))[..12])
}
