//! What differs between two pools of one run. A figure is worse only where it is beyond the noise.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nodeproof_model::{Measure, NodeDifference, Observation, Path, Probe, Run, Status, text};
use serde::Serialize;

use crate::{
    compare::{Changed, changes},
    history::gravity,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolComparison {
    pub run: String,
    /// The base, and then the one that is compared with it.
    pub pools: [String; 2],
    pub workers: [usize; 2],
    /// The probes whose worst status differs.
    pub results: Vec<Outcomes>,
    pub same_results: usize,
    pub figures: Vec<Figure>,
    /// What the scenario gave them.
    pub settings: Vec<Changed>,
    /// What their nodes had. `None` if those were not read.
    pub nodes: Option<Vec<NodeDifference>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcomes {
    pub probe: Probe,
    pub base: Option<Status>,
    pub head: Option<Status>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub base: f64,
    pub head: f64,
    pub change: Shift,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    Ratio,
    Ms,
    BitsPerSecond,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Shift {
    Worse,
    Better,
    /// Within the noise.
    Same,
}

impl Figure {
    pub fn shown(&self) -> [String; 2] {
        [self.base, self.head].map(|value| match self.unit {
            Unit::Ratio => format!("{:.1}%", 100.0 * value),
            Unit::Ms if value < 100.0 => format!("{value:.1} ms"),
            Unit::Ms => text::duration(value as u64),
            Unit::BitsPerSecond => text::rate(value as u64),
        })
    }
}

/// What is measured once on each path, and how far apart two pools' medians have to be: as a factor, and at the least.
struct Gauge {
    name: &'static str,
    unit: Unit,
    read: fn(&Observation) -> Option<f64>,
    apart: (f64, f64),
}

const GAUGES: [Gauge; 3] = [
    Gauge {
        name: "throughput",
        unit: Unit::BitsPerSecond,
        read: |it| Some(it.bits_per_second? as f64),
        apart: (3.0, 0.0),
    },
    Gauge {
        name: "time to start a pod",
        unit: Unit::Ms,
        read: |it| (it.path == Path::PodStart && it.worked()).then_some(it.elapsed_ms as f64),
        apart: (2.0, 3000.0),
    },
    Gauge { name: "latency", unit: Unit::Ms, read: |it| it.p50_ms, apart: (3.0, 20.0) },
];
const TIMED: [Probe; 6] =
    [Probe::Throughput, Probe::Scheduler, Probe::PodNetwork, Probe::Service, Probe::Dns, Probe::Api];

/// The pools that have workers, in their order.
pub fn names(run: &Run) -> Vec<&str> {
    let mut seen = HashSet::new();
    run.workers.iter().map(|worker| worker.pool.as_str()).filter(|pool| seen.insert(*pool)).collect()
}

pub fn compare(run: &Run, pools: [&str; 2]) -> Result<PoolComparison, String> {
    let known = names(run);
    match pools.iter().find(|pool| !known.contains(pool)) {
        Some(pool) => {
            return Err(format!("run {} has no worker in a pool {pool:?}; its pools are {}", run.id, known.join(", ")));
        }
        None if pools[0] == pools[1] => return Err("name two different pools".to_owned()),
        None => {}
    }
    let members = pools
        .map(|pool| HashSet::<&str>::from_iter(run.workers.iter().filter(|it| it.pool == pool).map(|it| &*it.name)));
    let results = members
        .each_ref()
        .map(|nodes| Vec::from_iter(run.latest_results().filter(|it| it.is_judged() && nodes.contains(&*it.node))));
    let worst =
        |side: usize, probe| results[side].iter().filter(|it| it.probe == probe).max_by_key(|it| gravity(it.status));
    let outcomes = run.probes().into_iter().map(|probe| {
        let [base, head] = [0, 1].map(|side| worst(side, probe));
        let reason = [head, base].into_iter().flatten().find(|it| it.status.is_bad()).and_then(|it| it.reason.clone());
        Outcomes { probe, base: base.map(|it| it.status), head: head.map(|it| it.status), reason }
    });
    let (same, results_apart): (Vec<_>, Vec<_>) =
        outcomes.filter(|it| it.base.or(it.head).is_some()).partition(|it| it.base == it.head);

    // A path between the two pools is as slow as the worse of them, and says nothing of the better.
    let seen = |side: usize, probe| {
        let all = results[side].iter().filter(move |it| it.probe == probe).flat_map(|it| &it.observations);
        let own = Vec::from_iter(all.clone().filter(|it| it.ends().all(|end| !members[1 - side].contains(end))));
        if own.is_empty() { all.collect() } else { own }
    };
    let mut figures = Vec::new();
    for probe in TIMED {
        let both = [0, 1].map(|side| seen(side, probe));
        figures
            .extend(GAUGES.iter().filter_map(|gauge| gauge.figure(probe, &both, &members)).chain(loss(probe, &both)));
    }
    let settings = pools.map(|name| {
        let pool = run.plan.pool(name).into_iter();
        let lines = pool.flat_map(|pool| {
            let marks = pool.describe().skip(1).map(|mark| (mark, "set".to_owned()));
            [("kubernetes".to_owned(), pool.kubernetes.to_string())]
                .into_iter()
                .chain(marks)
                .chain(pool.machine.lines())
        });
        lines.collect()
    });
    let [base, head] = settings;
    Ok(PoolComparison {
        run: run.id.clone(),
        pools: pools.map(str::to_owned),
        workers: members.each_ref().map(HashSet::len),
        results: results_apart,
        same_results: same.len(),
        figures,
        settings: changes(base, head),
        nodes: of_nodes(run, pools),
    })
}

fn of_nodes(run: &Run, [base, head]: [&str; 2]) -> Option<Vec<NodeDifference>> {
    let pair = run.pool_differences.iter().find(|it| it.pools == [base, head] || it.pools == [head, base])?;
    let turned = |it: NodeDifference| {
        if pair.pools[0] == base { it } else { NodeDifference { kind: it.kind, base: it.head, head: it.base } }
    };
    let more = NodeDifference { kind: format!("and {} more", pair.left_out), base: None, head: None };
    Some(pair.differences.iter().cloned().map(turned).chain((pair.left_out > 0).then_some(more)).collect())
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl Gauge {
    /// Of the kind of path and the direction in which the pools are furthest apart. A qdisc slows only what a node sends.
    fn figure(&self, probe: Probe, both: &[Vec<&Observation>; 2], members: &[HashSet<&str>; 2]) -> Option<Figure> {
        let mut paths = BTreeMap::<(Path, usize), [Vec<f64>; 2]>::new();
        for (side, seen) in both.iter().enumerate().flat_map(|(side, all)| all.iter().map(move |seen| (side, seen))) {
            let Some(value) = (self.read)(seen).filter(|value| value.is_finite()) else { continue };
            for (direction, end) in [&seen.source_node, &seen.target_node].into_iter().enumerate() {
                if end.as_deref().is_none_or(|node| members[side].contains(node)) {
                    paths.entry((seen.path, direction)).or_default()[side].push(value);
                }
            }
        }
        // A request to the API takes three round trips: to connect, for TLS, and its own.
        let least = self.apart.1 * if probe == Probe::Api { 3.0 } else { 1.0 };
        let of_path = |mut values: [Vec<f64>; 2]| {
            values.iter_mut().for_each(|side| side.sort_by(f64::total_cmp));
            let [base, head] = values.each_ref().map(|side| median(side));
            let (low, high) = if base < head { (&values[0], &values[1]) } else { (&values[1], &values[0]) };
            let is_apart =
                low.last() < high.first() && median(high) >= (self.apart.0 * median(low)).max(median(low) + least);
            let change = match (head > base) == (self.unit == Unit::BitsPerSecond) {
                _ if !is_apart => Shift::Same,
                true => Shift::Better,
                false => Shift::Worse,
            };
            let name = if self.name == "latency" { format!("latency of {probe}") } else { self.name.to_owned() };
            Figure { name, unit: self.unit, base, head, change }
        };
        let figures = paths.into_values().filter(|values| values.iter().all(|side| !side.is_empty())).map(of_path);
        figures.max_by_key(|it| {
            (it.change == Shift::Worse, it.change == Shift::Better, (it.base - it.head).abs().to_bits())
        })
    }
}

/// Beyond the noise is three standard errors, and three losses.
fn loss(probe: Probe, both: &[Vec<&Observation>; 2]) -> Option<Figure> {
    let [base, head] = both.each_ref().map(|seen| Measure::of(seen.iter().copied()).filter(|it| it.sent > 0));
    let counts = [base?, head?].map(|it| (it.lost as f64, it.sent as f64));
    let [base, head] = counts.map(|(lost, sent)| lost / sent);
    let shared = (counts[0].0 + counts[1].0) / (counts[0].1 + counts[1].1);
    let error = (shared * (1.0 - shared) * (1.0 / counts[0].1 + 1.0 / counts[1].1)).sqrt();
    let change = match head > base {
        _ if (head - base).abs() <= 3.0 * error || counts.iter().all(|(lost, _)| *lost < 3.0) => Shift::Same,
        true => Shift::Worse,
        false => Shift::Better,
    };
    Some(Figure { name: format!("loss of {probe}"), unit: Unit::Ratio, base, head, change })
}

impl PoolComparison {
    /// In one sentence.
    pub fn headline(&self) -> String {
        let is_worse =
            |it: &&Outcomes| it.head.is_some_and(Status::is_bad) && it.head.map(gravity) > it.base.map(gravity);
        let (failing, blocked): (Vec<_>, Vec<_>) =
            self.results.iter().filter(is_worse).partition(|it| it.head != Some(Status::Blocked));
        let probes = if failing.is_empty() { blocked } else { failing }.into_iter().map(|it| it.probe.to_string());
        let figures = self.figures.iter().filter(|it| it.change == Shift::Worse).map(|it| it.name.clone());
        let ([base, head], worse) = (&self.pools, Vec::from_iter(BTreeSet::from_iter(probes.chain(figures))));
        match worse.is_empty() {
            true => format!("Pool {head} is no worse than {base}."),
            false => format!("Pool {head} is worse than {base} in {}.", worse.join(", ")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shift(gauge: usize, values: [&[u64]; 2]) -> Shift {
        shift_of(Probe::Dns, gauge, values)
    }

    fn shift_of(probe: Probe, gauge: usize, values: [&[u64]; 2]) -> Shift {
        let seen = |value: &u64| {
            let mut seen = Observation::new(Path::PodStart, "", Ok(String::new()));
            (seen.bits_per_second, seen.elapsed_ms, seen.p50_ms) = (Some(*value), *value, Some(*value as f64));
            seen
        };
        let all = values.map(|side| Vec::from_iter(side.iter().map(seen)));
        GAUGES[gauge]
            .figure(probe, &all.each_ref().map(|side| side.iter().collect()), &Default::default())
            .unwrap()
            .change
    }

    #[test]
    fn a_pool_that_is_slow_in_one_direction_is_worse() {
        let download = |(by, from, rate): (&str, &str, u64)| {
            let mut seen = Observation::new(Path::Download, "", Ok(String::new()));
            (seen.source_node, seen.target_node, seen.bits_per_second) =
                (Some(by.into()), Some(from.into()), Some(rate));
            seen
        };
        for (received, sent) in [(900, 4), (4, 900)] {
            let old = [("old", "peer", 800), ("peer", "old", 700)].map(download);
            let new = [("new", "peer", received), ("peer", "new", sent)].map(download);
            let (both, members) = ([old.iter().collect(), new.iter().collect()], [["old"].into(), ["new"].into()]);
            let figure = GAUGES[0].figure(Probe::Throughput, &both, &members).unwrap();
            assert_eq!((figure.change, figure.head), (Shift::Worse, 4.0));
        }
    }

    #[test]
    fn a_figure_is_worse_only_if_every_sample_is_and_by_much() {
        assert_eq!([shift(0, [&[900, 700], &[1, 2]]), shift(0, [&[1], &[900]])], [Shift::Worse, Shift::Better]);
        assert_eq!([shift(0, [&[900, 700], &[400, 500]]), shift(0, [&[900, 900, 1], &[2, 2]])], [Shift::Same; 2]);
        assert_eq!([shift(1, [&[900], &[2900]]), shift(1, [&[2000], &[9000]])], [Shift::Same, Shift::Worse]);
        assert_eq!([shift(2, [&[1], &[9]]), shift(2, [&[4], &[25]])], [Shift::Same, Shift::Worse]);
        assert_eq!([25, 70].map(|ms| shift_of(Probe::Api, 2, [&[4], &[ms]])), [Shift::Same, Shift::Worse]);
    }

    #[test]
    fn a_few_lost_tries_are_noise() {
        let with = |lost: [u32; 2]| {
            let all = lost.map(|lost| {
                let mut seen = Observation::new(Path::CrossNode, "", Ok(String::new()));
                (seen.sent, seen.lost) = (Some(600), Some(lost));
                seen
            });
            loss(Probe::PodNetwork, &all.each_ref().map(|seen| vec![seen])).unwrap().change
        };
        assert_eq!(
            [[0, 0], [0, 4], [0, 30], [30, 1]].map(with),
            [Shift::Same, Shift::Same, Shift::Worse, Shift::Better]
        );
    }
}
