//! Programs from conda-forge, each in a directory of its own in the user's cache.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::programs::on_path;

pub fn prefix(name: &str) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory")?.join("nodeproof").join(name))
}

pub fn is_installed(prefix: &Path) -> bool {
    prefix.join("complete").exists()
}

pub fn install(shell: &Shell, prefix: &Path, packages: &[String]) -> Result<()> {
    ensure!(on_path("micromamba"), "micromamba, which could get one from conda-forge, is not on PATH");
    let downloads = prefix.with_file_name("micromamba");
    shell.remove_path(prefix)?;
    let options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"];
    cmd!(shell, "micromamba create {options...} --root-prefix {downloads} --prefix {prefix} {packages...}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(shell.write_file(prefix.join("complete"), "")?)
}
