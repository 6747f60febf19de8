//! The node-to-node mesh as a heat map. A row or a column that fails names a node.

use std::collections::BTreeSet;

use leptos::prelude::*;
use nodeproof_analysis::mesh;
use nodeproof_model::{Probe, Run};

use crate::{
    keys,
    nav::here,
    parts::{all, card, cell, row, table, text_cell},
};

/// Where each shade but the last ends, in milliseconds. They are fixed, so that a shade means the same in every run.
const SHADES: [f64; 4] = [1.0, 4.0, 16.0, 64.0];

pub fn latency(millis: f64) -> String {
    let tenths = (millis * 10.0).round() as u64;
    format!("{}.{} ms", tenths / 10, tenths % 10)
}

pub fn view(run: &Run) -> Option<AnyView> {
    let (links, mut stop) = (mesh::of(run), keys::stops());
    let nodes: BTreeSet<(usize, &str)> =
        links.keys().flat_map(|(a, b)| [*a, *b]).map(|node| (run.plan.number(node), node)).collect();
    let line = |(_, from): &(usize, &str)| {
        let square = |(_, to): &(usize, &str)| {
            let Some(link) = links.get(&(*from, *to)) else { return text_cell("soft", "·") };
            let took = link.latency_ms.unwrap_or_default();
            let (class, text) = match link.failed {
                0 => (format!("heat shade{}", SHADES.iter().filter(|end| took >= **end).count()), latency(took)),
                _ if link.lost > 0 => {
                    ("heat fail".to_owned(), format!("✕ {}% lost", 100 * link.lost / link.sent.max(1)))
                }
                failed => ("heat fail".to_owned(), format!("✕ {failed} of {}", link.tried)),
            };
            let about = format!(
                "{} to {}: {} of {} requests failed, and the slowest answer took {}",
                run.short_name(from),
                run.short_name(to),
                link.failed,
                link.tried,
                latency(took)
            );
            let about =
                if link.sent == 0 { about } else { format!("{about}; {} of {} tries lost", link.lost, link.sent) };
            let to = untrack(|| here(&[("node", link.held_by.to_owned()), ("probe", Probe::PodNetwork.to_string())]));
            cell(
                "",
                view! { <a class=class href=to tabindex=stop() title=about.clone() aria-label=about>{text}</a> }
                    .into_any(),
            )
        };
        let squares = all(nodes.iter().map(square));
        row("", [view! { <th scope="row">{run.short_name(from).to_owned()}</th> }.into_any(), squares])
    };
    let titles: Vec<&str> =
        ["From ↓ to →"].into_iter().chain(nodes.iter().map(|(_, node)| run.short_name(node))).collect();
    let hint = "The slowest median between pods, or what failed.";
    (!links.is_empty()).then(|| card("", "Mesh", hint, table("mesh arrows", &titles, nodes.iter().map(line))))
}
