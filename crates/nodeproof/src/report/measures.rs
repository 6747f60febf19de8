//! What a run has measured and what it has waived, as the terminal and the summary both list them.

use nodeproof_model::{Measure, ProbeResult, Run};

pub const TITLES: [&str; 6] = ["measured", "worst on", "tries", "loss (95%)", "slowest path", "throughput"];
const MOST_WAIVED: usize = 20;
const LINES_EACH: usize = 3;

pub fn rows(run: &Run) -> Vec<Vec<String>> {
    let row = |(result, measure): (&ProbeResult, Measure)| {
        let figures = [measure.loss(), measure.bound(), measure.latency(), measure.throughput()];
        let names = [result.probe.to_string(), run.short_name(&result.node).to_owned()];
        names.into_iter().chain(figures.map(Option::unwrap_or_default)).collect()
    };
    run.worst_measures().into_iter().map(row).collect()
}

/// The first results that have waived failures, each with a title and the first of those.
pub fn waived(run: &Run) -> Vec<(String, Vec<String>)> {
    let of = |result: &ProbeResult| {
        let (count, lines) = (result.waived().count(), result.waived().take(LINES_EACH).map(ToString::to_string));
        let failures = nodeproof_model::text::count(count, "failure");
        (count > 0)
            .then(|| (format!("{failures} of {} on {}:", result.probe, run.short_name(&result.node)), lines.collect()))
    };
    run.latest_results().filter_map(of).take(MOST_WAIVED).collect()
}
