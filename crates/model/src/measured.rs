//! What a whole run has measured, and what its passes rule out.

use std::cmp::Reverse;

use crate::{Measure, Probe, ProbeResult, Run, Status, Verdict};

impl Run {
    /// For each probe that measures, the node on which it did worst.
    pub fn worst_measures(&self) -> Vec<(&ProbeResult, Measure)> {
        self.probes().into_iter().filter_map(|probe| self.worst(probe, |_| true)).collect()
    }

    fn worst(&self, probe: Probe, counts: impl Fn(&ProbeResult) -> bool) -> Option<(&ProbeResult, Measure)> {
        let results = self.latest_results().filter(|result| result.probe == probe && counts(result));
        let badness = |(result, measure): &(&ProbeResult, Measure)| {
            let loss = (measure.most_loss() * 1e6) as u64;
            (result.status.is_bad(), loss, Reverse(measure.bits_per_second), measure.p99_ms.map(f64::to_bits))
        };
        results.filter_map(|result| Some((result, result.measure()?))).max_by_key(badness)
    }

    /// What holds on every worker that passed, as a sentence.
    pub fn rules_out(&self) -> Option<String> {
        let passed: std::collections::HashSet<&str> =
            self.workers.iter().filter(|it| it.verdict == Verdict::Pass).map(|it| it.name.as_str()).collect();
        let worst =
            |probe| Some(self.worst(probe, |it| it.status == Status::Pass && passed.contains(it.node.as_str()))?.1);
        let places = [
            (Probe::PodNetwork, "between pods"),
            (Probe::Service, "to Services"),
            (Probe::Dns, "to DNS"),
            (Probe::Soak, "over the soak"),
        ];
        let losses: Vec<String> = places
            .into_iter()
            .filter_map(|(probe, place)| Some(format!("{} {place}", worst(probe)?.bound()?)))
            .collect();
        let loss = (!losses.is_empty()).then(|| format!("loss is {}, at 95% confidence", losses.join(", ")));
        let rate = worst(Probe::Throughput)
            .and_then(|it| it.throughput())
            .map(|rate| format!("throughput was {rate} or more"));
        let both = loss.into_iter().chain(rate).reduce(|loss, rate| format!("{loss}, and {rate}"))?;
        Some(format!("On each worker that passed, {both}."))
    }
}
