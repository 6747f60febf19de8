//! What preflight said of each pool, and what each restart did.

use leptos::prelude::*;
use nodeproof_model::{Condition, Readdressed, Restarted, Run};

use crate::parts::{all, badge, boxed, card, cell, maybe, para, row, table, text_cell};

/// The pools that passed, or those that were blocked, which belong at the top of the page.
pub fn preflight(run: &Run, passed: bool) -> AnyView {
    let line = |(pool, condition): (&str, &Condition)| {
        let checks = all(condition.message.lines().map(|line| para("", line)));
        row(
            "",
            [
                text_cell("tight", run.staged(condition.stage, pool)),
                cell("", badge(condition.as_status())),
                cell("wide", checks),
            ],
        )
    };
    let rows: Vec<AnyView> = run.preflight().filter(|(_, condition)| condition.status == passed).map(line).collect();
    let (class, title) = match passed {
        true => ("preflight", "Preflight"),
        false => ("toned blocked preflight", "Preflight kept these workers from being created"),
    };
    maybe((!rows.is_empty()).then(|| card(class, title, "", table("pools", &["Pool", "Outcome", "Checks"], rows))))
}

pub fn restarts(run: &Run) -> AnyView {
    let line = |node: &Readdressed| {
        row(
            "",
            [
                text_cell("tight", run.short_name(&node.name)),
                text_cell("code", node.before),
                text_cell("code", node.after),
            ],
        )
    };
    let section = |restart: &Restarted| {
        let addresses = table("addresses", &["Node", "Before", "After"], restart.nodes.iter().map(line));
        card("restart", run.staged(restart.stage, "Restart"), restart.outcome(), addresses)
    };
    boxed("pair", run.restarts.iter().map(section))
}
