//! Builds and tests nodeproof. Every other command is handed to the binary, once it is built.

mod conda;
mod dist;
mod programs;
mod tools;
mod wasm;

use std::{env, ffi::OsString, os::unix::process::CommandExt, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use xshell::Shell;

use crate::programs::cargo;

const HELP: &str = "\
cargo xtask test [FILTER]   unit, real-cluster and browser tests; with --all, their permutations too
cargo xtask lint            rustfmt, clippy and cargo check
cargo xtask ci              both
cargo xtask generate        writes what follows from the declarations of probes, causes and faults
cargo xtask dist            one self-contained binary, completions and a man page, in target/dist
cargo xtask bench BASELINE  e2e and check beside plain kind and the script BASELINE
cargo xtask bench --node    reading a node that has 50,000 packet rules
cargo xtask bench --gate    the gate among 5,000 simulated nodes; with the name of a kept cluster, beside check
cargo xtask bench           the web report's speed, memory and size
cargo xtask COMMAND ...     builds nodeproof and runs `nodeproof COMMAND ...`:
";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            // For nodeproof's own commands, 1 would mean that a worker failed.
            let is_ours = arguments
                .first()
                .is_some_and(|word| ["test", "lint", "ci", "generate", "bench", "dist"].iter().any(|own| word == own));
            ExitCode::from(if is_ours { 1 } else { 3 })
        }
    }
}

fn run(arguments: &[OsString]) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is not in a workspace")?;
    let shell = Shell::new()?;
    shell.change_dir(root);
    let cargo = |words: &[&str]| cargo(&shell, words);

    match arguments.first().and_then(|word| word.to_str()) {
        Some("test") => test(&shell, &arguments[1..]),
        Some("lint") => lint(&shell),
        Some("ci") => lint(&shell).and_then(|()| test(&shell, &[])),
        // Twice, since the schema follows from a file that is itself written.
        Some("generate") => (0..2).try_for_each(|_| {
            Ok(cargo(&["test", "--quiet", "--test", "generated"]).env("NODEPROOF_GENERATE", "1").run()?)
        }),
        Some("dist") => dist::make(&shell).map(|program| println!("{}", program.display())),
        Some("bench") if arguments.get(1).is_some_and(|word| !word.to_string_lossy().starts_with('-')) => {
            let baseline = Path::new(&arguments[1]).canonicalize();
            let baseline = baseline.with_context(|| format!("the baseline {}", arguments[1].display()))?;
            let program = dist::make(&shell)?;
            let bench = cargo(&["run", "--locked", "--package", "nodeproof-e2e", "--example", "bench", "--"]);
            Ok(bench.arg(program).arg(baseline).args(&arguments[2..]).run()?)
        }
        Some("bench") if arguments.get(1).is_some_and(|word| word == "--node") => {
            cargo(&["build", "--locked", "--package", "nodeproof"]).run()?;
            Ok(cargo(&["run", "--locked", "--package", "nodeproof-e2e", "--example", "node_bench"]).run()?)
        }
        Some("bench") if arguments.get(1).is_some_and(|word| word == "--gate") => {
            let bench = cargo(&["run", "--locked", "--package", "nodeproof-e2e", "--example", "gate_bench", "--"]);
            Ok(bench.arg(dist::make(&shell)?).args(&arguments[2..]).run()?)
        }
        Some("bench") => {
            wasm::Compiler::obtain(&shell)?.select(&shell);
            Ok(cargo(&["bench", "--locked", "--package", "nodeproof", "--bench", "report", "--"])
                .args(&arguments[1..])
                .run()?)
        }
        first => {
            if matches!(first, None | Some("help" | "--help" | "-h")) {
                eprintln!("{HELP}");
            }
            // Only `serve` and the HTML export are worth waiting for the web app. Once it is built, it stays in.
            let mut own = arguments.iter().take_while(|word| *word != "--");
            let compiler = match own.any(|word| word == "serve" || word.to_string_lossy().ends_with(".html")) {
                true => Some(wasm::Compiler::obtain(&shell)?),
                false => wasm::Compiler::find(&shell).filter(|_| wasm::has_been_used()),
            };
            compiler.iter().for_each(|compiler| compiler.select(&shell));
            dist::prepare_agent(&shell);
            let build = cargo(&["build", "--locked", "--package", "nodeproof"]);
            build.args(compiler.is_none().then_some("--no-default-features")).run()?;
            // Becoming the binary leaves signals, streams and the exit code to it.
            let mut nodeproof = std::process::Command::new(env::current_exe()?.with_file_name("nodeproof"));
            Err(nodeproof.args(arguments).env("NODEPROOF_CALLED_AS", "cargo xtask").exec())
                .context("starting nodeproof")
        }
    }
}

fn lint(shell: &Shell) -> Result<()> {
    let cargo = |words: &[&str]| cargo(shell, words);
    cargo(&["fmt", "--all", "--check"]).run()?;
    let compiler = wasm::Compiler::obtain(shell)?;
    compiler.select(shell);
    cargo(&["clippy", "--locked", "--all-targets", "--", "--deny", "warnings"]).run()?;
    let web = ["clippy", "--locked", "--package", "nodeproof-web", "--target", wasm::TARGET, "--all-targets"];
    compiler.drive(cargo(&web))?.args(["--profile", "web", "--", "--deny", "warnings"]).run()?;
    Ok(cargo(&["check", "--locked", "--all-targets"]).run()?)
}

fn test(shell: &Shell, arguments: &[OsString]) -> Result<()> {
    wasm::Compiler::obtain(shell)?.select(shell);
    tools::ensure(shell)?;
    let arguments =
        arguments.iter().map(|word| if word == "--all" { "--include-ignored".into() } else { word.clone() });
    Ok(cargo(shell, &["test", "--locked", "--no-fail-fast", "--"]).args(arguments).run()?)
}
