//! What is behind one cell of the matrix.

use leptos::prelude::*;
use leptos_router::location::Url;
use nodeproof_model::{EvidenceFile, Observation, Probe, Run, text::duration};

use crate::{
    api,
    parts::{Badge, Table, sign},
};

const TITLES: &[&str] = &["Path", "Nodes", "Target", "Sent", ">Attempts", ">Waited", ">Latency", "Outcome"];

pub fn view(run: &Run, node: &str, probe: Probe) -> AnyView {
    let Some(result) = run.result(node, probe) else {
        return view! { <p class="card soft" id="detail">{format!("This run has no result for {probe} on {node}.")}</p> }.into_any();
    };
    let mut observations: Vec<&Observation> = result.observations.iter().collect();
    observations.sort_by_key(|seen| seen.error.is_none());
    let rows = observations.into_iter().map(|seen| row(run, seen)).collect_view();
    view! {
        <section class=format!("card toned stack {}", result.status) id="detail" aria-live="polite">
            <div class="row">
                <Badge word=result.status.to_string()/>
                <h2>{format!("{probe} on {node}")}</h2>
                <a class="close" href=format!("/runs/{}", Url::escape(&run.id))>"Close"</a>
            </div>
            <p class="soft">{format!("It passes when {}.", probe.proves())}</p>
            {result.reason.clone().map(|reason| view! { <pre>{reason}</pre> })}
            {(!rows.is_empty()).then(|| view! { <Table class="observations" titles=TITLES>{rows}</Table> })}
            {result.evidence.iter().map(|file| evidence(run.id.clone(), file.clone())).collect_view()}
        </section>
    }
    .into_any()
}

fn row(run: &Run, seen: &Observation) -> impl IntoView + use<> {
    let nodes = seen.ends().map(|node| run.short_name(node)).collect::<Vec<_>>().join(" → ");
    let sent =
        seen.protocol.map(|protocol| protocol.to_string()).into_iter().chain(seen.size.map(|size| format!("{size} B")));
    let (word, outcome) = match &seen.error {
        Some(error) => ("fail", error.to_string()),
        None => ("pass", seen.answer.clone().unwrap_or_default()),
    };
    view! {
        <tr class=word>
            <td class="tight">{seen.path.to_string()}</td>
            <td class="tight">{nodes}</td>
            <td><code>{seen.target.clone()}</code></td>
            <td class="tight">{sent.collect::<Vec<_>>().join(" ")}</td>
            <td class="number">{seen.attempts}</td>
            <td class="number">{duration(seen.elapsed_ms)}</td>
            <td class="number">{seen.latency_ms.map(|millis| format!("{millis:.1} ms"))}</td>
            <td>{format!("{} {outcome}", sign(word))}</td>
        </tr>
    }
}

pub fn evidence(run: String, EvidenceFile { title, file }: EvidenceFile) -> impl IntoView {
    // Fetched only once it has been opened.
    let opened = RwSignal::new(false);
    let text = LocalResource::new(move || {
        let request = opened.get().then(|| api::evidence(run.clone(), file.clone()));
        async move { Some(request?.await.unwrap_or_else(|error| error)) }
    });
    let shown = move || text.get().flatten().unwrap_or_else(|| "Loading…".to_owned());
    view! { <details on:toggle=move |_| opened.set(true)><summary>{title}</summary><pre>{shown}</pre></details> }
}
