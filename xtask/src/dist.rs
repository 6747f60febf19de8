//! `dist`: the binary that people copy, with what goes beside it.

use std::{
    env::{self, consts},
    path::PathBuf,
};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    programs::{cargo, target_directory},
    wasm,
};

const AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "nodeproof.bash"), ("zsh", "_nodeproof"), ("fish", "nodeproof.fish")];

/// Off Linux, the agent takes Rust's library for the nodes. If that cannot be had, the build says what to do.
pub fn prepare_agent(shell: &Shell) {
    if consts::OS != "linux" && env::var_os("NODEPROOF_AGENT").is_none() {
        add_target(shell, consts::ARCH);
    }
}

fn add_target(shell: &Shell, machine: &str) {
    let target = format!("{machine}-unknown-linux-musl");
    let _ = cmd!(shell, "rustup target add {target}").quiet().ignore_stdout().ignore_stderr().run();
    if consts::OS != "linux" {
        let _ = cmd!(shell, "rustup component add llvm-tools").quiet().ignore_stdout().ignore_stderr().run();
    }
}

/// Gives the binary's path.
pub fn make(shell: &Shell) -> Result<PathBuf> {
    wasm::Compiler::obtain(shell)?.select(shell);
    prepare_agent(shell);
    // So that one image of the agent serves a cluster of both.
    if cmd!(shell, "clang --version").quiet().ignore_stderr().read().is_ok() {
        add_target(shell, if consts::ARCH == "aarch64" { "x86_64" } else { "aarch64" });
    }
    let host = cmd!(shell, "rustc --print host-tuple").quiet().read()?;
    // Static on Linux, so that it runs on any distribution and in an empty image.
    let flags = if consts::OS == "linux" { "-Ctarget-feature=+crt-static" } else { "" };
    let build =
        cargo(shell, &["build", "--locked", "--profile", "packaged", "--package", "nodeproof", "--target", &host]);
    build.env("CARGO_ENCODED_RUSTFLAGS", flags).run()?;

    let target = target_directory()?;
    let (directory, program) = (target.join("dist"), target.join("dist/nodeproof"));
    shell.remove_path(&directory)?;
    shell.create_dir(&directory)?;
    shell.copy_file(target.join(&host).join("packaged/nodeproof"), &program)?;
    // For the image, which has no others.
    if let Some(authorities) = AUTHORITIES.into_iter().find(|file| shell.path_exists(file)) {
        shell.copy_file(authorities, directory.join("ca-certificates.crt"))?;
    }
    let print = |words: &[&str]| cmd!(shell, "{program} {words...}").quiet().read().map(|text| text + "\n");
    for (name, file) in COMPLETIONS {
        shell.write_file(directory.join("completions").join(file), print(&["completions", name])?)?;
    }
    shell.write_file(directory.join("nodeproof.1"), print(&["man"])?)?;
    Ok(program)
}
