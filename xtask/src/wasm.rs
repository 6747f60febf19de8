//! A Rust compiler for WASM: the user's own, or else conda-forge's in the cache.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{conda, programs::target_directory};

pub const TARGET: &str = "wasm32-unknown-unknown";
/// In the target directory, where the binary's build script builds the web app.
const DIRECTORY: &str = "embedded/web";
/// The oldest that conda-forge has for WASM and that builds this workspace.
const CONDA_VERSION: &str = "1.96.0";

pub struct Compiler {
    /// The toolchain's `bin` directory.
    programs: PathBuf,
}

impl Compiler {
    /// One that is here already.
    pub fn find(shell: &Shell) -> Option<Compiler> {
        let own = cmd!(shell, "rustc --print sysroot").quiet().read().ok().map(PathBuf::from);
        let installed = conda_prefix().ok().filter(|prefix| conda::is_installed(prefix));
        let root =
            [own, installed].into_iter().flatten().find(|root| root.join("lib/rustlib").join(TARGET).exists())?;
        Some(Compiler { programs: root.join("bin") })
    }

    pub fn obtain(shell: &Shell) -> Result<Compiler> {
        if Compiler::find(shell).is_none() {
            eprintln!("Getting a compiler for WASM.");
            if cmd!(shell, "rustup target add {TARGET}").quiet().ignore_stdout().ignore_stderr().run().is_err() {
                install(shell)
                    .with_context(|| format!("`rustup target add {TARGET}` failed, and so did conda-forge"))?;
            }
        }
        Compiler::find(shell).context("the compiler for WASM has gone missing")
    }

    /// Has the binary's build script use it for the web app.
    pub fn select(&self, shell: &Shell) {
        shell.set_var("NODEPROOF_WASM_RUSTC", self.programs.join("rustc"));
    }

    /// Has a cargo command use it for everything, where the web app is built. The two then share their macros and build scripts.
    pub fn drive<'a>(&self, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
        let rest = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.programs.clone()].into_iter().chain(env::split_paths(&rest)))?;
        let directory = target_directory()?.join(DIRECTORY);
        Ok(cargo.env("PATH", path).env("RUSTC", self.programs.join("rustc")).env("CARGO_TARGET_DIR", directory))
    }
}

pub fn has_been_used() -> bool {
    target_directory().is_ok_and(|target| target.join(DIRECTORY).exists())
}

fn conda_prefix() -> Result<PathBuf> {
    conda::prefix(&format!("rust-{CONDA_VERSION}"))
}

fn install(shell: &Shell) -> Result<()> {
    let host = cmd!(shell, "rustc --print host-tuple").quiet().read()?;
    let packages = ["rust".to_owned(), format!("rust-std-{host}"), format!("rust-std-{TARGET}")];
    let packages = packages.map(|package| format!("{package}={CONDA_VERSION}"));
    conda::install(shell, &conda_prefix()?, &[&["--no-deps".to_owned()], &packages[..]].concat())
}
