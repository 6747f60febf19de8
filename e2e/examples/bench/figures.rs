//! Medians, and how they stand to their limits.

use std::time::Instant;

use anyhow::Result;

use crate::cpu;

/// In seconds, and in CPU seconds of the whole machine.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: f64,
    pub cpu: f64,
}

impl Cost {
    pub async fn of<T>(work: impl Future<Output = Result<T>>) -> Result<(T, Cost)> {
        let (start, busy) = (Instant::now(), cpu::busy()?);
        let result = work.await?;
        Ok((result, Cost { time: start.elapsed().as_secs_f64(), cpu: cpu::busy()? - busy }))
    }
}

pub fn times(costs: &[Cost]) -> Vec<f64> {
    costs.iter().map(|it| it.time).collect()
}

pub fn cpu_for_each(costs: &[Cost], count: usize) -> Vec<f64> {
    costs.iter().map(|it| it.cpu / count as f64).collect()
}

fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
}

pub fn spread(values: &[f64]) -> String {
    let (least, most) = values.iter().fold((f64::MAX, 0.0), |(least, most), one| (one.min(least), one.max(most)));
    format!("{:.1} s ({least:.1} to {most:.1})", median(values))
}

pub fn against(ours: &[f64], theirs: &[f64]) -> String {
    format!("{} against {}: {:.2}", spread(ours), spread(theirs), median(ours) / median(theirs))
}

pub fn say(measure: &str, text: &str) {
    println!("{measure:<44} {text}");
}

pub fn say_cost(measure: &str, costs: &[Cost]) {
    say(measure, &format!("{}, CPU {}", spread(&times(costs)), spread(&cpu_for_each(costs, 1))));
}

#[derive(Default)]
pub struct Limits {
    pub is_missed: bool,
}

impl Limits {
    pub fn compare(&mut self, measure: &str, ours: &[f64], theirs: &[f64], limit: f64) {
        self.report(measure, &against(ours, theirs), median(ours) / median(theirs), limit);
    }

    /// What could not be measured is not within its limit.
    pub fn miss(&mut self, measure: &str, error: &anyhow::Error) {
        self.is_missed = true;
        say(measure, &format!("NOT MEASURED: {error:#}"));
    }

    pub fn report(&mut self, measure: &str, text: &str, figure: f64, limit: f64) {
        self.is_missed |= figure > limit;
        say(measure, &format!("{text}; limit {limit}{}", if figure > limit { "  MISSED" } else { "" }));
    }
}
