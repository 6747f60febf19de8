//! The figures of several observations together, and what they rule out.

use std::fmt;

use crate::{Observation, text};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Measure {
    pub sent: u64,
    pub lost: u64,
    pub late: u64,
    /// Both are those of the slowest path.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// Of the slowest transfer.
    pub bits_per_second: Option<u64>,
}

impl Measure {
    /// `None` if nothing was measured.
    pub fn of<'a>(observations: impl IntoIterator<Item = &'a Observation>) -> Option<Measure> {
        let add = |all: Measure, seen: &Observation| Measure {
            sent: all.sent + u64::from(seen.sent.unwrap_or(0)),
            lost: all.lost + u64::from(seen.lost.unwrap_or(0)),
            late: all.late + u64::from(seen.late.unwrap_or(0)),
            p50_ms: all.p50_ms.into_iter().chain(seen.p50_ms).reduce(f64::max),
            p99_ms: all.p99_ms.into_iter().chain(seen.p99_ms).reduce(f64::max),
            bits_per_second: all.bits_per_second.into_iter().chain(seen.bits_per_second).min(),
        };
        Some(observations.into_iter().fold(Measure::default(), add)).filter(|all| *all != Measure::default())
    }

    /// The rate of loss at which so few losses would be seen only once in twenty times (Clopper and Pearson).
    pub fn most_loss(&self) -> f64 {
        let (sent, lost) = (self.sent as f64, self.lost.min(10_000));
        let chance_of_so_few = |rate: f64| {
            let logarithms = (0..=lost).scan(sent * (1.0 - rate).ln(), |next, count| {
                let (this, count) = (*next, count as f64);
                *next += ((sent - count) / (count + 1.0) * rate / (1.0 - rate)).ln();
                Some(this)
            });
            logarithms.map(f64::exp).sum::<f64>()
        };
        let halve = |(low, high): (f64, f64), _| match (low + high) / 2.0 {
            middle if chance_of_so_few(middle) > 0.05 => (middle, high),
            middle => (low, middle),
        };
        if lost < self.lost || lost >= self.sent { 1.0 } else { (0..30).fold((0.0, 1.0), halve).1 }
    }

    /// `0 of 300 lost`, with the late ones if there are any.
    pub fn loss(&self) -> Option<String> {
        let late = if self.late == 0 { String::new() } else { format!(", {} late", self.late) };
        (self.sent > 0).then(|| format!("{} of {} lost{late}", self.lost, self.sent))
    }

    /// `under 1%`, rounded up.
    pub fn bound(&self) -> Option<String> {
        let percent = 100.0 * self.most_loss();
        let steps = if percent < 1.0 { 100.0 } else { 10.0 };
        (self.sent > 0 && percent < 99.9).then(|| format!("under {}%", (percent * steps).ceil() / steps))
    }

    pub fn latency(&self) -> Option<String> {
        self.p50_ms.zip(self.p99_ms).map(|(p50, p99)| format!("p50 {p50:.1} ms, p99 {p99:.1} ms"))
    }

    pub fn throughput(&self) -> Option<String> {
        self.bits_per_second.map(text::rate)
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = self.bound().map(|bound| format!("loss is {bound} at 95% confidence"));
        let parts: Vec<String> =
            [self.loss(), bound, self.latency(), self.throughput()].into_iter().flatten().collect();
        f.write_str(&parts.join("; "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bound_is_the_binomial_one() {
        let bound = |sent, lost| Measure { sent, lost, ..Measure::default() }.bound();
        let shown =
            [(300, 0), (75, 0), (375, 5), (100, 50), (30_000, 0)].map(|(sent, lost)| bound(sent, lost).unwrap());
        assert_eq!(shown, ["under 1%", "under 4%", "under 2.8%", "under 58.7%", "under 0.01%"]);
        assert_eq!([bound(0, 0), bound(5, 5), bound(5, 9), bound(u64::MAX, 1 << 40)], [None, None, None, None]);
    }
}
