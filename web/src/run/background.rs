//! What lies behind a run: its fallbacks, its steps, its evidence, its environment and its plan.

use leptos::prelude::*;
use nodeproof_model::{EvidenceFile, Run, Step, StepStatus, millis_between, text::duration};

use crate::{
    logs,
    parts::{all, badge, boxed, card, cell, facts, folded, link, maybe, pre, row, span, table, text_cell},
};

pub fn fallbacks(run: &Run) -> AnyView {
    let fallbacks = &run.environment.fallbacks;
    let items = all(fallbacks.iter().map(|fallback| folded(fallback.summary.clone(), pre(&fallback.reason))));
    maybe(
        (!fallbacks.is_empty()).then(|| {
            card("toned fallback", "Fallbacks", "This run could not have its first choice of everything.", items)
        }),
    )
}

/// A bar that covers part of its track, both in milliseconds.
pub fn bar(class: String, [start, length, total]: [u64; 3]) -> AnyView {
    let percent = |millis: u64| format!("calc({}% / 100)", (millis.saturating_mul(10_000) / total.max(1)).min(10_000));
    view! { <i class=class style:left=percent(start) style:width=percent(length)></i> }.into_any()
}

pub fn steps(run: &Run, running: bool) -> AnyView {
    let start = |step: &Step| millis_between(run.started_at, step.started_at);
    let total =
        run.steps.iter().map(|step| start(step).saturating_add(step.duration_ms.unwrap_or(0))).max().unwrap_or(0);
    let line = |step: &Step| {
        let word = if running && step.status == StepStatus::Unfinished {
            "running".to_owned()
        } else {
            step.status.to_string()
        };
        let name = boxed(
            "words",
            [span("", run.step_title(step)), maybe((step.status != StepStatus::Done).then(|| badge(&word)))],
        );
        let cells = [
            cell("", all([name, maybe(step.error.as_ref().map(|error| folded("Why".to_owned(), pre(error))))])),
            cell("span", boxed("track", [bar(word, [start(step), step.duration_ms.unwrap_or(0), total])])),
            text_cell("number", step.duration_ms.map(duration).unwrap_or_default()),
        ];
        row("", cells)
    };
    card("", "Steps", "", table("steps", &["Step", "When", ">Time"], run.steps.iter().map(line)))
}

pub fn evidence(run: &Run, files: &[EvidenceFile]) -> AnyView {
    boxed("files", files.iter().map(|one| link(logs::href(&run.id, format!("evidence/{}", one.file)), &one.title)))
}

pub fn setting(run: &Run) -> [AnyView; 3] {
    let images =
        run.environment.images.iter().map(|image| ("Image", format!("{} ({})", image.reference, image.source)));
    let lines = [("Run", run.id.clone()), ("Cluster", run.cluster.clone())]
        .into_iter()
        .chain(run.environment.lines())
        .chain(images);
    let lines = lines.chain(run.warnings().map(|one| ("Warning", one.message.clone())));
    [
        maybe(
            (!run.evidence.is_empty())
                .then(|| card("evidence", "Evidence", "Collected before teardown.", evidence(run, &run.evidence))),
        ),
        card("", "Environment", "", facts(lines.map(|(label, value)| (label.to_owned(), span("", value))))),
        card("", "Plan", "", facts(run.plan.lines().into_iter().map(|(label, value)| (label, span("", value))))),
    ]
}
