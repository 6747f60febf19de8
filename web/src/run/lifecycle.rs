//! What preflight said of each pool, and what each restart did.

use leptos::prelude::*;
use nodeproof_model::{Condition, Restarted, Run};

use crate::parts::{Badge, Table};

/// The pools that passed, or those that were blocked, which belong at the top of the page.
pub fn preflight(run: &Run, passed: bool) -> impl IntoView + use<> {
    let row = |(pool, condition): (&str, &Condition)| {
        let word = match (passed, condition.skipped.is_empty()) {
            (false, _) => "blocked",
            (_, false) => "skipped",
            _ => "pass",
        };
        view! {
            <tr>
                <td class="tight">{run.staged(condition.stage, pool)}</td>
                <td><Badge word=word/></td>
                <td>{condition.message.lines().map(|line| view! { <p>{line.to_owned()}</p> }).collect_view()}</td>
            </tr>
        }
    };
    let rows = run.preflight().filter(|(_, condition)| condition.status == passed).map(row).collect_view();
    let (class, title) = match passed {
        true => ("card stack preflight", "Preflight"),
        false => ("card toned blocked stack preflight", "Preflight kept these workers from being created"),
    };
    (!rows.is_empty()).then(|| {
        view! { <section class=class><h2>{title}</h2><Table class="pools" titles=&["Pool", "Outcome", "Checks"]>{rows}</Table></section> }
    })
}

pub fn restarts(run: &Run) -> impl IntoView + use<> {
    let section = |restart: &Restarted| {
        let rows = restart.nodes.iter().map(|node| {
            view! {
                <tr>
                    <td class="tight">{run.short_name(&node.name).to_owned()}</td>
                    <td><code>{node.before.to_string()}</code></td>
                    <td><code>{node.after.to_string()}</code></td>
                </tr>
            }
        });
        let rows = rows.collect_view();
        view! {
            <section class="card stack restart">
                <div class="row"><h2>{run.staged(restart.stage, "Restart")}</h2><span class="soft">{restart.outcome()}</span></div>
                <Table class="addresses" titles=&["Node", "Before", "After"]>{rows}</Table>
            </section>
        }
    };
    let sections = run.restarts.iter().map(section).collect_view();
    (!sections.is_empty()).then(|| view! { <div class="pair">{sections}</div> })
}
