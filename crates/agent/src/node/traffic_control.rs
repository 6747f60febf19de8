//! Qdiscs, their classes, and filters. Their options differ by kind, and only those that hold packets back are read.

use nodeproof_node::{Filter, Qdisc, TcHandle};

use super::{
    links::{Names, dump},
    listing::Listing,
    netlink::{Attributes, field},
};

/// The length of a `struct tcmsg`.
const HEADER: usize = 20;
const TCA_KIND: u16 = 1;
const TCA_OPTIONS: u16 = 2;
const TCA_STATS: u16 = 3;
/// These have classes that only stand for the device's queues or for flows.
const PLAIN: [&str; 7] = ["noqueue", "mq", "pfifo_fast", "fq_codel", "fq", "ingress", "clsact"];

fn word(bytes: &[u8], offset: usize) -> Option<u32> {
    field(bytes, offset).map(u32::from_ne_bytes)
}

fn handle(bytes: &[u8], offset: usize) -> Option<TcHandle> {
    word(bytes, offset).map(|whole| TcHandle((whole >> 16) as u16, whole as u16))
}

fn header(device: &str, names: &Names, TcHandle(major, minor): TcHandle) -> Vec<u8> {
    let index = names.iter().find(|(_, name)| *name == device).map_or(0, |(index, _)| *index);
    [0, index, 0, u32::from(major) << 16 | u32::from(minor), 0].map(u32::to_ne_bytes).concat()
}

pub fn qdiscs(names: &Names) -> Listing<Qdisc> {
    Listing::of(|listing| {
        let mut classful = std::collections::BTreeSet::new();
        dump(libc::RTM_GETQDISC, &[0; HEADER], |bytes| {
            let found = qdisc(bytes, false, names);
            classful.extend(found.iter().filter(|it| !PLAIN.contains(&it.kind.as_str())).map(|it| it.device.clone()));
            listing.add(found.ok_or(()).map(|it| Some(it).filter(|it| it.kind != "noqueue")));
        })?;
        classful.iter().try_for_each(|device| {
            dump(libc::RTM_GETTCLASS, &header(device, names, TcHandle(0, 0)), |bytes| {
                let class = qdisc(bytes, true, names).ok_or(());
                listing.add(class.map(|it| Some(it).filter(|it| it.bits_per_second.is_some())));
            })
        })
    })
}

pub fn qdisc(bytes: &[u8], is_class: bool, names: &Names) -> Option<Qdisc> {
    let attributes = Attributes(bytes.get(HEADER..)?);
    let (kind, options) = (attributes.text(TCA_KIND)?, attributes.nested(TCA_OPTIONS));
    let count = |offset| attributes.bytes(TCA_STATS).and_then(|stats| word(stats, offset)).unwrap_or(0).into();
    // Both begin with a `struct tc_ratespec`. An HTB class may borrow up to its second.
    let rate = |offset| options.bytes(1).and_then(|it| word(it, offset)).map(|bytes| 8 * u64::from(bytes));
    let bits_per_second = match (kind.as_str(), is_class) {
        ("tbf", false) => rate(8),
        ("htb", true) => rate(20),
        _ => None,
    };
    let options = match (kind.as_str(), [0, 4, 8].map(|offset| word(options.0, offset))) {
        ("pfifo" | "bfifo" | "pfifo_head_drop", [Some(limit), ..]) => format!(" limit {limit}"),
        // The delay is in ticks of 64 ns, and the loss a share of all 32 bits.
        ("netem", [Some(delay), Some(_), Some(loss)]) => {
            let percent = 100.0 * f64::from(loss) / f64::from(u32::MAX);
            format!(" delay {}ms loss {percent:.1}%", u64::from(delay) * 64 / 1_000_000)
        }
        _ => String::new(),
    };
    let (device, handle, parent) = (names.get(&word(bytes, 4)?)?.clone(), handle(bytes, 8)?, handle(bytes, 12)?);
    let [packets, drops, overlimits] = [8, 12, 16].map(count);
    Some(Qdisc { device, kind, is_class, handle, parent, bits_per_second, options, packets, drops, overlimits })
}

pub fn filters(qdiscs: &[Qdisc], names: &Names) -> Listing<Filter> {
    Listing::of(|listing| {
        for qdisc in qdiscs.iter().filter(|qdisc| !qdisc.is_class && qdisc.handle.0 != 0) {
            let parents = match qdisc.kind.as_str() {
                "clsact" => vec![TcHandle(0xffff, 0xfff2), TcHandle(0xffff, 0xfff3)],
                _ => vec![qdisc.handle],
            };
            for parent in parents {
                dump(libc::RTM_GETTFILTER, &header(&qdisc.device, names, parent), |bytes| {
                    listing.add::<()>(Ok(filter(bytes, &qdisc.device, parent, names)));
                })?;
            }
        }
        Ok(())
    })
}

/// Nothing for one that lets the packet go on as it is. Their options begin with a `tc_gen`, which has the verdict.
fn action(action: Attributes, names: &Names) -> Option<String> {
    let (kind, options) = (action.text(1)?, action.nested(2).bytes(2).unwrap_or_default());
    match (kind.as_str(), word(options, 8), word(options, 20)) {
        ("mirred", _, Some(way @ (1 | 3))) => {
            let device = word(options, 24).and_then(|index| names.get(&index)).map_or("*", String::as_str);
            Some(format!("mirred {} redirect dev {device}", if way == 1 { "egress" } else { "ingress" }))
        }
        ("gact" | "mirred", Some(2), _) => Some("drop".to_owned()),
        ("gact" | "mirred", ..) => None,
        _ => Some(kind),
    }
}

/// Nothing for one that only chooses a class.
pub fn filter(bytes: &[u8], device: &str, parent: TcHandle, names: &Names) -> Option<Filter> {
    let attributes = Attributes(bytes.get(HEADER..)?);
    let (kind, options) = (attributes.text(TCA_KIND)?, attributes.nested(TCA_OPTIONS));
    let list = match kind.as_str() {
        "u32" => 7,
        "bpf" => 1,
        "matchall" => 2,
        "flower" | "basic" => 3,
        "fw" => 4,
        _ => return None,
    };
    let mut actions: Vec<String> = options.nested(list).list().filter_map(|it| action(it, names)).collect();
    // TCA_BPF_FLAGS has TCA_BPF_FLAG_ACT_DIRECT.
    if kind == "bpf" && options.bytes(8).and_then(|flags| word(flags, 0)).is_some_and(|flags| flags & 1 == 1) {
        actions.push(kind.clone());
    }
    // TCA_ACT_STATS has TCA_STATS_BASIC, with bytes and then packets.
    let packets = options.nested(list).list().find_map(|action| word(action.nested(4).bytes(1)?, 8)).map(u64::from);
    let (device, priority) = (device.to_owned(), handle(bytes, 16)?.0);
    (!actions.is_empty()).then_some(Filter { device, parent, priority, kind, actions, packets })
}
