//! Standard output, standard error and the exit code.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::Context;
use console::style;
use nodeproof_model::{Run, Verdict, text::printable};
use nodeproof_runner::Error;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit(pub u8);

impl Exit {
    pub const SUCCESS: Exit = Exit(0);
    pub const FAILED: Exit = Exit(1);
    const USAGE: Exit = Exit(2);
    pub const HARNESS: Exit = Exit(3);
    pub const INTERRUPTED: Exit = Exit(130);

    /// Where a scenario expects causes, finding just those is the success.
    pub fn of(run: &Run) -> Exit {
        match (run.verdict, run.meets_expectation()) {
            (Verdict::Error, _) => Exit::HARNESS,
            (Verdict::Interrupted, _) => Exit::INTERRUPTED,
            (_, Some(true)) | (Verdict::Pass, None) => Exit::SUCCESS,
            _ => Exit::FAILED,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> ExitCode {
        exit.0.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a command's result in the chosen form. A reader that has left, such as `head`, is no error.
    pub fn print<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<()> {
        let rendered = match self {
            Format::Text => inert(&text(value)),
            // The same JSON, in which GitHub's runner finds no command.
            Format::Json => serde_json::to_string_pretty(value)?.replace("##[", "#\\u0023["),
        };
        match writeln!(io::stdout(), "{}", rendered.trim_end()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("writing to standard output"),
        }
    }

    pub fn failure(self, error: &Error) -> Exit {
        let message = error.to_string();
        note(&format!("{} {}", style("error:").for_stderr().red().bold(), printable(message.trim_end())));
        if self == Format::Json {
            // The message is on standard error already, should this fail too.
            let _ = self.print(&json!({ "error": message.trim_end() }), |_| String::new());
        }
        match error {
            Error::Usage(_) => Exit::USAGE,
            Error::Harness(_) => Exit::HARNESS,
        }
    }
}

/// A line on standard error. Unlike `eprintln!` it survives a closed terminal, so that cleanup goes on.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", inert(line));
}

/// How the user calls this program, for commands that they can paste.
pub fn program() -> String {
    std::env::var("NODEPROOF_CALLED_AS").unwrap_or_else(|_| "nodeproof".to_owned())
}

pub fn is_on_github() -> bool {
    std::env::var("GITHUB_ACTIONS").is_ok_and(|value| value == "true")
}

/// GitHub's runner obeys `::` at the start of a line, however indented, and `##[` anywhere.
fn inert(text: &str) -> String {
    if is_on_github() { disarm(text) } else { text.to_owned() }
}

fn disarm(text: &str) -> String {
    let line =
        |line: &str| if line.trim_start().starts_with("::") { line.replacen("::", ": :", 1) } else { line.to_owned() };
    text.split_inclusive(['\n', '\r']).map(line).collect::<String>().replace("##[", "## [")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relayed_text_commands_nothing() {
        assert_eq!(disarm("a::b\n\t ::error::x\r::y ##[z]"), "a::b\n\t : :error::x\r: :y ## [z]");
    }
}
