//! Builds what the binary carries inside it: the agent, and the web app where WASM can be compiled.
//!
//! This is here and not in xtask because `cargo install` runs nothing else.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

/// As images name them, and as Rust does.
const ARCHITECTURES: [(&str, &str); 2] = [("amd64", "x86_64"), ("arm64", "aarch64")];

fn main() -> Result<()> {
    let workspace = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../..");
    // Their sources are added as they are built.
    let manifests = ["", "crates/agent", "crates/analysis", "crates/model", "crates/names", "crates/node", "web"];
    let manifests = manifests.map(|package| Path::new(package).join("Cargo.toml"));
    manifests.iter().chain(&["Cargo.lock".into(), "web/static".into()]).for_each(|input| watch(&workspace.join(input)));
    let out = PathBuf::from(env::var("OUT_DIR")?);
    // Above the profile's directory, so that check, clippy, test and release builds share the work.
    let above = out.ancestors().nth(4).context("OUT_DIR is not in a target directory")?;
    let shared = above
        .parent()
        .filter(|_| above.ends_with(env::var("TARGET").unwrap_or_default()))
        .unwrap_or(above)
        .join("embedded");
    let nested = Nested { workspace, shared };

    let (mut programs, mut digest) = (String::new(), Sha256::new());
    for (architecture, program) in nested.agents()? {
        let copy = out.join(format!("agent-{architecture}"));
        fs::copy(&program, &copy).with_context(|| format!("copying {}", program.display()))?;
        digest.update(fs::read(&copy)?);
        programs += &format!("({architecture:?}, include_bytes!({copy:?})),");
    }
    let digest = format!("{:x}", digest.finalize());
    fs::write(out.join("agent.rs"), format!("Agent {{ programs: &[{programs}], digest: {:?} }}", &digest[..12]))?;
    #[cfg(feature = "web")]
    let files = web::build(&nested, &out.join("web"))?;
    #[cfg(not(feature = "web"))]
    let files = [];
    let entry = |file: &PathBuf| format!("({:?}, include_bytes!({file:?})),", file.file_name().unwrap_or_default());
    Ok(fs::write(out.join("web.rs"), format!("&[{}]", files.iter().map(entry).collect::<String>()))?)
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn has_library(rustc: &Path, target: &str) -> Result<bool> {
    let libraries = Command::new(rustc).args(["--print", "target-libdir", "--target", target]).output()?.stdout;
    Ok(Path::new(String::from_utf8(libraries)?.trim()).exists())
}

/// That of rustup's component `llvm-tools`, if it is installed.
fn llvm_archiver() -> Option<String> {
    let libraries = Command::new(env::var("RUSTC").ok()?).args(["--print", "target-libdir"]).output().ok()?.stdout;
    let program = Path::new(String::from_utf8(libraries).ok()?.trim()).with_file_name("bin").join("llvm-ar");
    program.exists().then(|| program.display().to_string())
}

struct Nested {
    workspace: PathBuf,
    shared: PathBuf,
}

impl Nested {
    /// Nodes run Linux whatever this machine does. Any architecture but its own is there if it can be had.
    fn agents(&self) -> Result<Vec<(&'static str, PathBuf)>> {
        let (own, mut agents) = (env::var("CARGO_CFG_TARGET_ARCH")?, Vec::new());
        for (name, machine) in ARCHITECTURES {
            let variable = format!("NODEPROOF_AGENT_{}", name.to_uppercase());
            let given = setting(&variable).or_else(|| setting("NODEPROOF_AGENT").filter(|_| machine == own));
            let target = format!("{machine}-unknown-linux-musl");
            if let Some(prebuilt) = given {
                watch(&prebuilt);
                agents.push((name, prebuilt));
            } else if machine == own && env::var("CARGO_CFG_TARGET_OS")? == "linux" {
                let built =
                    self.agent(&env::var("TARGET")?, &[("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")]);
                agents.push((name, built.context("the agent needs the static C library: libc6-dev, or glibc-static")?));
            } else if has_library(Path::new(&env::var("RUSTC")?), &target)? {
                // Rust brings this target's C library and a linker. clang compiles ring's C for any target.
                let compiler = format!("CC_{}", target.replace('-', "_"));
                let chosen = env::var(&compiler).unwrap_or_else(|_| "clang".to_owned());
                // Apple's `ar` leaves the objects of another system out of its archives.
                let archiver = format!("AR_{}", target.replace('-', "_"));
                let llvm_s = env::var(&archiver).ok().or_else(llvm_archiver);
                let mut variables = vec![("CARGO_ENCODED_RUSTFLAGS", "-Clinker=rust-lld"), (&compiler, &chosen)];
                variables.extend(llvm_s.as_deref().map(|program| (archiver.as_str(), program)));
                match self.agent(&target, &variables) {
                    Ok(built) => agents.push((name, built)),
                    Err(error) => println!("cargo::warning=no agent for {name} nodes: {error}"),
                }
            }
        }
        ensure!(
            !agents.is_empty(),
            "the agent is a Linux program: install clang, run `rustup target add {own}-unknown-linux-musl` and \
         `rustup component add llvm-tools`, or set NODEPROOF_AGENT to a static build of crates/agent"
        );
        Ok(agents)
    }

    fn agent(&self, target: &str, variables: &[(&str, &str)]) -> Result<PathBuf> {
        Ok(self.build("agent", target, variables)?.join("nodeproof-agent"))
    }

    /// Builds `nodeproof-NAME` with the profile `NAME`, and gives the directory of the result.
    fn build(&self, name: &str, target: &str, variables: &[(&str, &str)]) -> Result<PathBuf> {
        let directory = self.shared.join(name);
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.args(["build", "--locked", "--package", &format!("nodeproof-{name}")]);
        cargo.args(["--profile", name, "--target", target]);
        cargo.arg("--target-dir").arg(&directory).current_dir(&self.workspace);
        // These are meant for the outer build: its platform, or clippy in place of the compiler.
        for outer in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CARGO_BUILD_BUILD_DIR"] {
            cargo.env_remove(outer);
        }
        // ring's build script watches this, and it differs between clippy's builds and the others.
        cargo.env_remove("OUT_DIR");
        ensure!(cargo.envs(variables.iter().copied()).status()?.success(), "building nodeproof-{name} failed");
        let results = directory.join(target).join(name);
        // Just the files that the compiler has read, so that code which a feature leaves out builds nothing again.
        let read = fs::read_to_string(results.join(format!("nodeproof-{name}.d")))?.replace("\\ ", "\0");
        read.split_whitespace().skip(1).for_each(|file| watch(file.replace('\0', " ").as_ref()));
        Ok(results)
    }
}

#[cfg(feature = "web")]
mod web {
    use wasm_bindgen_cli_support::Bindgen;

    use super::*;

    const WASM: &str = "wasm32-unknown-unknown";

    /// Gives its files, or none if there is no compiler for it.
    pub fn build(nested: &Nested, out: &Path) -> Result<Vec<PathBuf>> {
        let Some(rustc) = wasm_compiler()? else { return Ok(Vec::new()) };
        let module = nested.build("web", WASM, &[("RUSTC", &rustc.to_string_lossy())])?.join("nodeproof-web.wasm");
        let mut bindgen = Bindgen::new();
        bindgen.input_path(module).out_name("app").web(true)?.omit_default_module_path(false);
        bindgen.remove_name_section(true).remove_producers_section(true).generate(out)?;
        let mut files = vec![out.join("app.js"), out.join("app_bg.wasm")];
        for entry in fs::read_dir(nested.workspace.join("web/static"))? {
            files.push(entry?.path());
        }
        files.sort();
        Ok(files)
    }

    fn wasm_compiler() -> Result<Option<PathBuf>> {
        if let Some(rustc) = setting("NODEPROOF_WASM_RUSTC") {
            return Ok(Some(rustc));
        }
        let rustc = PathBuf::from(env::var("RUSTC")?);
        Ok(has_library(&rustc, WASM)?.then_some(rustc))
    }
}
