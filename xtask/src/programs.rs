//! Finds and calls the programs of this machine.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

pub fn cargo<'a>(shell: &'a Shell, words: &[&str]) -> Cmd<'a> {
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let own = names.filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    own.fold(cmd!(shell, "cargo {words...}").quiet(), Cmd::env_remove)
}

pub fn target_directory() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("xtask is not in a target directory")?.to_owned())
}

pub fn on_path(program: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|directory| directory.join(program).is_file())
}
