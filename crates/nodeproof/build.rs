//! Builds what the binary carries inside it: the agent, and the web app where WASM can be compiled.
//!
//! This is here and not in xtask because `cargo install` runs nothing else.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use wasm_bindgen_cli_support::Bindgen;

const WASM: &str = "wasm32-unknown-unknown";

fn main() -> Result<()> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    for input in ["Cargo.toml", "Cargo.lock", "crates/agent", "crates/analysis", "crates/model", "web"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Above the profile's directory, so that check, clippy, test and release builds share the work.
    let shared = out.ancestors().nth(4).context("OUT_DIR is not in a target directory")?.join("embedded");
    let nested = Nested { workspace, shared };

    fs::copy(nested.agent()?, out.join("agent")).context("copying the agent")?;
    let files = match wasm_compiler()? {
        Some(rustc) => nested.web(&rustc, &out.join("web"))?,
        None => Vec::new(),
    };
    let entry = |file: &PathBuf| format!("({:?}, include_bytes!({file:?})),", file.file_name().unwrap_or_default());
    Ok(fs::write(out.join("web.rs"), format!("&[{}]", files.iter().map(entry).collect::<String>()))?)
}

fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn wasm_compiler() -> Result<Option<PathBuf>> {
    if let Some(rustc) = setting("NODEPROOF_WASM_RUSTC") {
        return Ok(Some(rustc));
    }
    let rustc = PathBuf::from(env::var("RUSTC")?);
    let libraries = Command::new(&rustc).args(["--print", "target-libdir", "--target", WASM]).output()?.stdout;
    Ok(Path::new(String::from_utf8(libraries)?.trim()).exists().then_some(rustc))
}

struct Nested {
    workspace: PathBuf,
    shared: PathBuf,
}

impl Nested {
    fn agent(&self) -> Result<PathBuf> {
        if let Some(prebuilt) = setting("NODEPROOF_AGENT") {
            println!("cargo::rerun-if-changed={}", prebuilt.display());
            return Ok(prebuilt);
        }
        ensure!(
            env::var("CARGO_CFG_TARGET_OS")? == "linux",
            "the agent can be built only on Linux; set NODEPROOF_AGENT to a static Linux build of crates/agent"
        );
        let flags = ("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static".as_ref());
        let built = self.build("agent", &env::var("TARGET")?, flags);
        Ok(built.context("the agent needs the static C library: libc6-dev, or glibc-static")?.join("nodeproof-agent"))
    }

    fn web(&self, rustc: &Path, out: &Path) -> Result<Vec<PathBuf>> {
        let module = self.build("web", WASM, ("RUSTC", rustc))?.join("nodeproof-web.wasm");
        let mut bindgen = Bindgen::new();
        bindgen.input_path(module).out_name("app").web(true)?.omit_default_module_path(false);
        bindgen.remove_name_section(true).remove_producers_section(true).generate(out)?;
        let mut files = vec![out.join("app.js"), out.join("app_bg.wasm")];
        for entry in fs::read_dir(self.workspace.join("web/static"))? {
            files.push(entry?.path());
        }
        files.sort();
        Ok(files)
    }

    /// Builds `nodeproof-NAME` with the profile `NAME`, and gives the directory of the result.
    fn build(&self, name: &str, target: &str, variable: (&str, &Path)) -> Result<PathBuf> {
        let directory = self.shared.join(name);
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.args([
            "build",
            "--locked",
            "--package",
            &format!("nodeproof-{name}"),
            "--profile",
            name,
            "--target",
            target,
        ]);
        cargo.arg("--target-dir").arg(&directory).current_dir(&self.workspace);
        // These are meant for the outer build: its platform, or clippy in place of the compiler.
        for outer in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env_remove(outer);
        }
        ensure!(cargo.env(variable.0, variable.1).status()?.success(), "building nodeproof-{name} failed");
        Ok(directory.join(target).join(name))
    }
}
