//! Loss, latency and throughput: for each probe, those of the node on which it did worst.

use leptos::prelude::*;
use nodeproof_model::{Measure, ProbeResult, Run};

use crate::{
    nav::here,
    parts::{all, card, cell, link, maybe, row, table, text_cell},
};

const TITLES: &[&str] = &["Probe", "Worst on", ">Tries", ">Loss (95%)", ">Slowest path", ">Throughput"];

pub fn view(run: &Run) -> AnyView {
    let line = |(result, measure): &(&ProbeResult, Measure)| {
        let to = untrack(|| here(&[("node", result.node.clone()), ("probe", result.probe.to_string())]));
        let figures = [measure.loss(), measure.bound(), measure.latency(), measure.throughput()];
        let figures = all(figures.map(|figure| text_cell("number", figure.unwrap_or_default())));
        row("", [cell("", link(to, result.probe.to_string())), text_cell("", run.short_name(&result.node)), figures])
    };
    let (worst, hint) = (run.worst_measures(), "Taken once each path worked, with no try repeated.");
    maybe(
        (!worst.is_empty()).then(|| card("", "Measurements", hint, table("measures", TITLES, worst.iter().map(line)))),
    )
}
