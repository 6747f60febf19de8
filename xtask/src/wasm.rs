//! A Rust compiler for WASM: the user's own, or else conda-forge's in the cache.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::on_path;

pub const TARGET: &str = "wasm32-unknown-unknown";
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
        let installed = conda_prefix().ok().filter(|prefix| prefix.join("complete").exists());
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

    /// Has a cargo command use it for everything, in a target directory of its own.
    pub fn drive<'a>(&self, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
        let rest = env::var_os("PATH").unwrap_or_default();
        let path = env::join_paths([self.programs.clone()].into_iter().chain(env::split_paths(&rest)))?;
        let directory =
            env::current_exe()?.ancestors().nth(2).context("xtask is not in a target directory")?.join("web-lint");
        Ok(cargo.env("PATH", path).env("RUSTC", self.programs.join("rustc")).env("CARGO_TARGET_DIR", directory))
    }
}

fn conda_prefix() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(cache.context("there is no home directory")?.join(format!("nodeproof/rust-{CONDA_VERSION}")))
}

fn install(shell: &Shell) -> Result<()> {
    ensure!(on_path("micromamba"), "micromamba, which could get one from conda-forge, is not on PATH");
    let (prefix, host) = (conda_prefix()?, cmd!(shell, "rustc --print host-tuple").quiet().read()?);
    let packages = ["rust".to_owned(), format!("rust-std-{host}"), format!("rust-std-{TARGET}")];
    let packages = packages.map(|package| format!("{package}={CONDA_VERSION}"));
    let downloads = prefix.parent().unwrap_or(Path::new(".")).join("micromamba");
    shell.remove_path(&prefix)?;
    let options = ["--yes", "--quiet", "--no-deps", "--override-channels", "--channel", "conda-forge"];
    cmd!(shell, "micromamba create {options...} --root-prefix {downloads} --prefix {prefix} {packages...}")
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(shell.write_file(prefix.join("complete"), "")?)
}
