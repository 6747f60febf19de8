//! One run: its verdict and causes first, then the matrix, then how it was made.

mod background;
mod detail;
mod lifecycle;
mod matrix;

use std::sync::Arc;

use leptos::prelude::*;
use leptos_router::hooks::{use_params_map, use_query_map};
use nodeproof_model::{Cause, Probe, Run, text::duration};

use crate::{
    api,
    parts::{Badge, Time, loaded},
};

/// The chosen cell of the matrix, from `?node=…&probe=…`.
type Selection = Memo<Option<(String, Probe)>>;

#[component]
pub fn Page() -> impl IntoView {
    let (params, query) = (use_params_map(), use_query_map());
    let id = Memo::new(move |_| params.read().get("id").unwrap_or_default());
    let selection = Memo::new(move |_| query.with(|query| query.get("node").zip(query.get("probe")?.parse().ok())));
    loaded(LocalResource::new(move || api::run(id.get())), "This run cannot be shown", move |run| {
        report(run, selection)
    })
}

fn report(run: Run, selection: Selection) -> impl IntoView {
    document().set_title(&format!("{} · {} · nodeproof", run.verdict, run.scenario));
    let run = Arc::new(run);
    let detail = {
        let run = run.clone();
        move || selection.get().map(|(node, probe)| detail::view(&run, &node, probe))
    };
    view! {
        {heading(&run)}
        {run.error.clone().map(|error| view! { <pre class="card toned error" role="alert">{error}</pre> })}
        {lifecycle::preflight(&run, false)}
        {run.causes.iter().cloned().map(cause).collect_view()}
        {(!run.results.is_empty()).then(|| matrix::view(&run, selection))}
        {detail}
        {lifecycle::restarts(&run)}
        {lifecycle::preflight(&run, true)}
        {background::evidence(&run)}
        {background::fallbacks(&run)}
        <div class="pair">{background::steps(&run)}{background::environment(&run)}</div>
    }
}

fn heading(run: &Run) -> impl IntoView + use<> {
    let mut headline = run.headline();
    headline.get_mut(..1).map(str::make_ascii_uppercase);
    let started_at = run.started_at;
    view! {
        <header class="stack">
            <div class="row">
                <Badge word=run.verdict.to_string()/>
                <h1>{headline}</h1>
                {run.deliberate.then(|| view! { <span class="tag">"a fault was caused on purpose"</span> })}
            </div>
            <p class="soft">
                {format!("{} of scenario {} on cluster {} · ", run.command, run.scenario, run.cluster)}
                <Time at=started_at/>
                {run.duration_ms().map(|millis| format!(" · {}", duration(millis)))}
            </p>
            {run.expectation().map(|sentence| view! { <p>{sentence}</p> })}
        </header>
    }
}

fn cause(cause: Cause) -> impl IntoView {
    // Our own wording marks commands with backticks.
    let part = |(text, index): (&str, u32)| match index % 2 {
        0 => text.to_owned().into_any(),
        _ => view! { <code>{text.to_owned()}</code> }.into_any(),
    };
    view! {
        <section class="card toned fail stack cause">
            <h2><code>{cause.code.clone()}</code>" on "{cause.place()}</h2>
            <p>{cause.summary}</p>
            <ul class="soft">{cause.evidence.into_iter().map(|line| view! { <li>{line}</li> }).collect_view()}</ul>
            <p><strong>"Fix. "</strong>{cause.fix.split('`').zip(0..).map(part).collect_view()}</p>
            <p><strong>"Rerun. "</strong><code>{cause.rerun}</code></p>
        </section>
    }
}
