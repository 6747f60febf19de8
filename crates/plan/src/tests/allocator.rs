//! Properties of the allocator, on seeded random input.

use std::{collections::BTreeMap, net::Ipv4Addr};

use fastrand::Rng;
use ipnet::Ipv4Net;

use super::*;
use crate::ranges::{Ranges, Rule, Taken, overlap};

/// Somewhere in 10.0.0.0/14, so that ranges meet often.
fn some_range(random: &mut Rng, prefixes: std::ops::RangeInclusive<u8>) -> Ipv4Net {
    Ipv4Net::new(Ipv4Addr::from_bits(10 << 24 | random.u32(..1 << 18)), random.u8(prefixes)).unwrap().trunc()
}

fn held(range: Ipv4Net) -> Taken {
    Taken { range, holder: "something".into() }
}

#[test]
fn a_cut_is_inside_a_parent_and_free_and_is_found_whenever_there_is_one() {
    let (mut random, mut outcomes) = (Rng::with_seed(5), [0, 0]);
    for _ in 0..2000 {
        let parents: Vec<_> = (0..random.u8(1..=2)).map(|_| some_range(&mut random, 15..=18)).collect();
        let rule = Rule { parents, prefix: random.u8(18..=22), origin: Origin::default() };
        let taken: Vec<_> = (0..random.u8(..20)).map(|_| held(some_range(&mut random, 15..=26))).collect();
        let all = rule.parents.iter().flat_map(|parent| parent.subnets(rule.prefix).unwrap());
        let free: Vec<_> = all.filter(|range| taken.iter().all(|other| !overlap(other.range, *range))).collect();

        assert_eq!(rule.cut(&taken, 0), free.first().copied(), "{rule:?} {taken:?}");
        let elsewhere = rule.cut(&taken, random.u64(..));
        assert!(elsewhere.map_or(free.is_empty(), |range| free.contains(&range)), "{rule:?} {taken:?}");
        outcomes[usize::from(free.is_empty())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 200), "both outcomes have to be common: {outcomes:?}");
}

#[test]
fn the_ends_of_the_address_space_do_not_overflow() {
    let rule = Rule { parents: vec!["0.0.0.0/0".parse().unwrap()], prefix: 8, origin: Origin::default() };
    assert_eq!(rule.cut(&[], 255), "1.0.0.0/8".parse().ok());
    assert_eq!(rule.cut(&[held(rule.parents[0])], u64::MAX), None);
}

#[test]
fn as_clusters_come_and_go_their_ranges_stay_apart_and_stay_put() {
    const TEMPLATE: &str = "ranges:
      nodes: { from: 10.0.0.0/16, prefix: 24 }
      pods: { from: 10.0.0.0/15, prefix: 18 }
      services: { from: [10.0.0.0/17, 10.2.0.0/20], prefix: 22 }";
    let (mut random, mut refusals) = (Rng::with_seed(6), 0);
    let routes: Vec<_> = (0..3).map(|_| some_range(&mut random, 20..=24)).collect();
    let mut live: BTreeMap<String, Ranges> = BTreeMap::new();
    for _ in 0..400 {
        let name = format!("c{}", random.u8(..12));
        if random.u8(..3) == 0 {
            live.remove(&name);
            continue;
        }
        let taken = live.values().flat_map(Ranges::all).chain(routes.iter().copied()).map(held).collect();
        let (own, topology) = (live.get(&name).cloned(), if name.ends_with('1') { "split" } else { "flat" });
        let planned = resolved(format!("topology: {topology}\n{TEMPLATE}"), |given| {
            (given.flags.cluster, given.occupied) = (name.clone(), Occupied { taken, own: own.clone() });
        });
        match (planned.map(|resolved| Ranges::of(&resolved.plan)), own) {
            (planned, Some(own)) => assert_eq!(planned, Ok(own)),
            (Ok(ranges), None) => drop(live.insert(name, ranges)),
            (refused, None) => {
                assert_refused(refused, "s.yaml, line ", "exhausted");
                refusals += 1;
            }
        }
        let all: Vec<_> = live.values().flat_map(Ranges::all).collect();
        assert!(
            all.iter().all(|one| all.iter().chain(&routes).filter(|other| overlap(*one, **other)).count() == 1),
            "{live:?}"
        );
    }
    assert!((10..200).contains(&refusals), "{refusals}");
}
