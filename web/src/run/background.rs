//! What lies behind a run: its evidence, its fallbacks, its steps and its environment.

use leptos::prelude::*;
use nodeproof_model::{Run, Step, StepStatus, text::duration};

use crate::parts::{Badge, Table};

pub fn evidence(run: &Run) -> impl IntoView + use<> {
    let files = run.evidence.iter().map(|file| super::detail::evidence(run.id.clone(), file.clone())).collect_view();
    (!files.is_empty())
        .then(|| view! { <section class="card stack" id="evidence"><h2>"Evidence"</h2>{files}</section> })
}

pub fn fallbacks(run: &Run) -> impl IntoView + use<> {
    let items = run.environment.fallbacks.iter().map(|fallback| {
        view! { <details><summary>{fallback.summary.clone()}</summary><pre>{fallback.reason.clone()}</pre></details> }
    });
    let items = items.collect_view();
    (!items.is_empty())
        .then(|| view! { <section class="card toned fallback stack"><h2>"Fallbacks"</h2>{items}</section> })
}

pub fn steps(run: &Run) -> impl IntoView + use<> {
    let start = |step: &Step| step.started_at.duration_since(run.started_at).as_millis_f64();
    let length = |step: &Step| step.duration_ms.unwrap_or_default() as f64;
    let total = run.steps.iter().map(|step| start(step) + length(step)).fold(1.0, f64::max);
    let row = |step: &Step| {
        let percent = |millis: f64| format!("{:.2}%", (100.0 * millis / total).max(0.0));
        let status = step.status.to_string();
        view! {
            <tr class=status.clone()>
                <td>
                    {run.step_title(step)}" "
                    {(step.status != StepStatus::Done).then(|| view! { <Badge word=status.clone()/> })}
                    {step.error.clone().map(|error| view! { <details><summary>"Why"</summary><pre>{error}</pre></details> })}
                </td>
                <td class="span">
                    <svg aria-hidden="true">
                        <rect x=percent(start(step).min(total * 0.99)) width=percent(length(step).max(total / 100.0)) height="8" rx="2"/>
                    </svg>
                </td>
                <td class="number">{step.duration_ms.map(duration)}</td>
            </tr>
        }
    };
    let rows = run.steps.iter().map(row).collect_view();
    view! { <section class="card stack"><h2>"Steps"</h2><Table class="steps" titles=&["Step", "When", ">Time"]>{rows}</Table></section> }
}

pub fn environment(run: &Run) -> impl IntoView + use<> {
    let images =
        run.environment.images.iter().map(|image| ("Image", format!("{} ({})", image.reference, image.source)));
    let lines = [("Run", run.id.clone())].into_iter().chain(run.environment.lines()).chain(images);
    let lines = lines.chain(run.warnings().map(|one| ("Warning", one.message.clone())));
    let lines = lines.map(|(label, value)| view! { <dt>{label}</dt><dd>{value}</dd> }).collect_view();
    view! { <section class="card stack"><h2>"Environment"</h2><dl>{lines}</dl></section> }
}
