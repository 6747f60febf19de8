//! The worker-by-probe matrix. Each cell is a link to its own detail.

use leptos::prelude::*;
use leptos_router::location::Url;
use nodeproof_model::{Probe, Run, text::duration};

use super::Selection;
use crate::parts::sign;

pub fn view(run: &Run, selection: Selection) -> impl IntoView + use<> {
    let probes = run.probes();
    let prerequisites = probes.iter().filter(|probe| probe.is_prerequisite()).count();
    let group = |title, span: usize| (span > 0).then(|| view! { <th scope="colgroup" colspan=span>{title}</th> });
    let title = |(place, probe): (usize, &Probe)| {
        view! { <th scope="col" class:first=place == prerequisites title=probe.proves()>{probe.to_string()}</th> }
    };
    let row = |node: &str| {
        let worker = run.worker(node);
        let standing = match worker {
            Some(worker) => format!("{} · {}", worker.pool, run.standing(worker)),
            None => "witness".to_owned(),
        };
        let cell = |(place, &probe): (usize, &Probe)| {
            view! { <td class:first=place == prerequisites>{cell(run, node, probe, selection)}</td> }
        };
        view! {
            <tr>
                <th scope="row">{run.short_name(node).to_owned()}<small>{standing}</small></th>
                {probes.iter().enumerate().map(cell).collect_view()}
                <td class="number">{worker.and_then(|worker| worker.ready_to_proved_ms).map(duration)}</td>
            </tr>
        }
    };
    view! {
        <section class="card stack">
            <div class="row"><h2>"Probes"</h2><span class="soft">"Choose a cell to see what was tried."</span></div>
            <div class="scroll">
                <table class="matrix">
                    <thead>
                        <tr><td></td>{group("Prerequisites", prerequisites)}{group("Probes", probes.len() - prerequisites)}</tr>
                        <tr><td></td>{probes.iter().enumerate().map(title).collect_view()}<th scope="col">"Ready to proved"</th></tr>
                    </thead>
                    <tbody>{run.rows().into_iter().map(row).collect_view()}</tbody>
                </table>
            </div>
        </section>
    }
}

fn cell(run: &Run, node: &str, probe: Probe, selection: Selection) -> Option<impl IntoView + use<>> {
    let status = run.result(node, probe)?.status.to_string();
    let this = Some((node.to_owned(), probe));
    let link = view! {
        <a
            class=format!("cell {status}")
            href=format!("/runs/{}?node={}&probe={probe}", Url::escape(&run.id), Url::escape(node))
            aria-label=format!("{probe} on {node}: {status}")
            aria-current=move || (selection.get() == this).to_string()
        >
            <span aria-hidden="true">{sign(&status)}</span>
            {status.clone()}
        </a>
    };
    // Tells the router to leave the page where it is.
    Some(link.attr("noscroll", ""))
}
