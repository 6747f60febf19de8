//! The list of runs.

use leptos::prelude::*;
use leptos_router::location::Url;
use nodeproof_model::{
    Listing, Summary, Verdict,
    text::{count, duration},
};

use crate::{
    api,
    parts::{Badge, Notice, Table, Time, loaded},
};

#[component]
pub fn Page() -> impl IntoView {
    document().set_title("Runs · nodeproof");
    loaded(LocalResource::new(api::runs), "The runs cannot be listed", listing)
}

fn listing(Listing { runs, unreadable }: Listing) -> impl IntoView {
    let damaged = unreadable.into_iter().map(|run| {
        view! { <p class="card toned error" role="alert"><strong>"A run cannot be read. "</strong>{run.error}</p> }
    });
    let table = if runs.is_empty() {
        view! { <Notice title="No runs yet">"Make the first with "<code>"cargo xtask e2e"</code>"."</Notice> }
            .into_any()
    } else {
        view! {
            <div class="row"><h1>"Runs"</h1><span class="soft">{count(runs.len(), "run")}", newest first"</span></div>
            <section class="card">
                <Table class="runs" titles=&["Verdict", "Started", "Scenario", "Workers", "Causes", "Cluster", ">Time"]>
                    {runs.into_iter().map(row).collect_view()}
                </Table>
            </section>
        }
        .into_any()
    };
    (table, damaged.collect_view())
}

fn row(run: Summary) -> impl IntoView {
    let passed = run.workers.iter().filter(|verdict| **verdict == Verdict::Pass).count();
    let made_of = run.kubernetes.into_iter().chain(run.cni.map(|cni| cni.to_string())).collect::<Vec<_>>().join(" · ");
    let tag = |text: String| view! { " "<span class="tag">{text}</span> };
    view! {
        <tr>
            <td><Badge word={if run.running { "running".to_owned() } else { run.verdict.to_string() }}/></td>
            <td class="tight"><a href=format!("/runs/{}", Url::escape(&run.id))><Time at=run.started_at/></a></td>
            <td>{run.scenario}{tag(run.command.to_string())}{run.deliberate.then(|| tag("deliberate".to_owned()))}</td>
            <td class="tight">{format!("{passed} of {} pass", run.workers.len())}</td>
            <td><code>{run.causes.join(", ")}</code></td>
            <td class="tight">{made_of}{(run.fallbacks > 0).then(|| tag(count(run.fallbacks, "fallback")))}</td>
            <td class="number">{run.duration_ms.map(duration)}</td>
        </tr>
    }
}
