//! A run as text for terminals, JUnit for CI systems, and Markdown.

mod junit;
mod layout;
pub mod lists;
mod markdown;
pub mod terminal;

use nodeproof_model::Run;

/// The files that go beside `run.json`.
pub fn files(run: &Run) -> anyhow::Result<Vec<(&'static str, String)>> {
    Ok(vec![("junit.xml", junit::render(run)?), ("summary.md", markdown::render(run))])
}
