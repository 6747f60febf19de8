//! Pass rate, run time, and the time from Ready to proved, over the latest runs.

use leptos::prelude::*;
use nodeproof_analysis::history::{Summary, pass_rates, percentile};
use nodeproof_model::{
    Verdict,
    text::{count, duration},
};

use crate::{
    nav::run_href,
    parts::{all, boxed, day, maybe, moment, para, span},
};

pub const RUNS: usize = 60;
const WINDOW: usize = 10;

pub fn view(newest_first: &[Summary]) -> AnyView {
    let runs: Vec<&Summary> = newest_first.iter().rev().filter(|run| run.counts()).collect();
    let charts = || {
        let times = [
            bars("Run time", &runs, |run| run.duration_ms),
            bars("Ready to proved", &runs, |run| run.ready_to_proved_ms),
        ];
        boxed("charts", [pass_rate(&runs)].into_iter().chain(times))
    };
    maybe((!runs.is_empty()).then(charts))
}

fn pass_rate(runs: &[&Summary]) -> AnyView {
    let passed = runs.iter().filter(|run| run.verdict == Verdict::Pass).count();
    let heights = pass_rates(runs, WINDOW).into_iter().map(|rate| 100 - (100.0 * rate) as usize);
    let line: String = heights.enumerate().map(|(x, y)| format!("{x},{y} {},{y} ", x + 1)).collect();
    let area = format!("0,100 {line}{},100", runs.len());
    let plot = view! {
        <svg viewBox=format!("0 0 {} 100", runs.len()) preserveAspectRatio="none"><polygon points=area/><polyline points=line/></svg>
    };
    let about = format!("{passed} of the last {}", count(runs.len(), "run"));
    let figure = format!("{}%", 100 * passed / runs.len().max(1));
    chart(["Pass rate", &figure, &about, "100%", "rolling, over 10 runs"], runs, plot.into_any())
}

fn bars(title: &str, runs: &[&Summary], value: fn(&Summary) -> Option<u64>) -> AnyView {
    let values: Vec<u64> = runs.iter().filter_map(|run| value(run)).collect();
    let [Some(median), Some(high), Some(most)] = [50, 95, 100].map(|percent| percentile(values.clone(), percent))
    else {
        return chart([title, "–", "none of these runs has this figure", "", ""], runs, all([]));
    };
    let bar = |run: &&Summary| {
        let height = format!("{}%", value(run).unwrap_or(0).saturating_mul(100) / most.max(1));
        let about = format!(
            "{} · {} · {}",
            value(run).map(duration).unwrap_or("–".to_owned()),
            run.verdict,
            moment(run.started_at)
        );
        view! { <a href=run_href(&run.id, &[]) tabindex="-1" title=about><i class=run.verdict.to_string() style:height=height></i></a> }.into_any()
    };
    let about = format!("median · 95% within {}", duration(high));
    let key = if runs.iter().all(|run| run.verdict == Verdict::Pass) { "" } else { "striped: did not pass" };
    chart([title, &duration(median), &about, &duration(most), key], runs, all(runs.iter().map(bar)))
}

/// The figures are text, and the list below has every run, so the plot itself is hidden from screen readers.
fn chart([title, figure, about, top, key]: [&str; 5], runs: &[&Summary], plot: AnyView) -> AnyView {
    let [first, last] =
        [runs.first(), runs.last()].map(|run| span("", run.map(|run| day(run.started_at)).unwrap_or_default()));
    view! {
        <section class="card chart">
            <h2>{title.to_owned()}</h2>
            {boxed("row figures", [para("figure", figure), span("soft", about)])}
            <div aria-hidden="true">{all([span("axis", top), boxed("plot", [plot]), boxed("axis", [first, span("", key), last])])}</div>
        </section>
    }
    .into_any()
}
