//! Follows one flow: traces its packets, asks for their routes, and reads the counters before and after.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
};

use nodeproof_node::{ChainId, Counted, Filter, Hop, Packet, Qdisc, Rule, Trace, Unread, Verdict, Watch, Waypoint};

use super::{
    iptables, kernel,
    links::{self, Names},
    nft::{
        chains,
        events::{self, Event},
        tracing::{self, TABLE_PREFIX, Tables},
    },
    routes, traffic_control,
};

const MOST_SIGHTINGS: usize = 6000;
const MOST_HOPS: usize = 6000;
const MOST_LOOKUPS: usize = 64;

#[derive(Default)]
struct Heard {
    sightings: Vec<(Waypoint, Packet)>,
    events: Vec<Event>,
    /// So that a packet like an earlier one adds nothing.
    known: HashSet<(ChainId, Option<u64>, Packet)>,
    is_cut: bool,
}

struct Counters {
    legacy: io::Result<Vec<Counted>>,
    qdiscs: Vec<Qdisc>,
    filters: Vec<Filter>,
    drops: BTreeMap<String, u64>,
}

pub struct Watching {
    watch: Watch,
    names: Names,
    before: Counters,
    stop: Arc<AtomicBool>,
    tracing: io::Result<(Tables, JoinHandle<Heard>)>,
}

impl Heard {
    fn add(&mut self, event: Event) {
        if event.chain.table.starts_with(TABLE_PREFIX) {
            if let Some(waypoint) = event.chain.name.parse().ok().filter(|_| event.handle.is_none()) {
                self.is_cut |= self.sightings.len() >= MOST_SIGHTINGS;
                self.sightings.extend((!self.is_cut).then_some((waypoint, event.packet)));
            }
            return;
        }
        // A drop matters however late it comes.
        let most = if event.verdict == Verdict::Drop { 2 * MOST_HOPS } else { MOST_HOPS };
        let matters = event.handle.is_some() || event.verdict == Verdict::Drop;
        let key = || (event.chain.clone(), event.handle, Packet { bytes: 0, ..event.packet.clone() });
        if matters && self.events.len() < most && self.known.insert(key()) {
            self.events.push(event);
        }
    }
}

impl Counters {
    fn read(names: &Names) -> Counters {
        // The node's state says what cannot be read of these.
        let unread = &mut Vec::new();
        let (qdiscs, mut drops) = (traffic_control::qdiscs(names).noting("", unread), kernel::drops());
        drops.extend(links::links().noting("", unread).iter().map(|link| (format!("link {}", link.name), link.drops)));
        let filters = traffic_control::filters(&qdiscs, names).noting("", unread);
        Counters { legacy: iptables::counters(), qdiscs, filters, drops }
    }

    /// Puts in a trace by how much each has risen.
    fn since(self, before: Counters, trace: &mut Trace) {
        for (name, count) in self.drops {
            let rise = count.saturating_sub(before.drops.get(&name).copied().unwrap_or(0));
            trace.drops.extend((rise > 0).then_some((name, rise)));
        }
        for mut now in self.qdiscs {
            let Some(then) = before.qdiscs.iter().find(|then| then.is_same(&now)) else { continue };
            (now.packets, now.drops) = (now.packets.saturating_sub(then.packets), now.drops.saturating_sub(then.drops));
            now.overlimits = now.overlimits.saturating_sub(then.overlimits);
            trace.qdiscs.extend((now.packets + now.drops + now.overlimits > 0).then_some(now));
        }
        for (now, then) in
            self.filters.into_iter().zip(before.filters).filter(|(now, then)| now.place() == then.place())
        {
            let packets = now.packets.zip(then.packets).map(|(now, then)| now.saturating_sub(then));
            trace.filters.extend(packets.is_some_and(|rise| rise > 0).then_some(Filter { packets, ..now }));
        }
        match before.legacy.and_then(|then| Ok((then, self.legacy?))) {
            Ok((then, now)) => {
                let key = |it: &Counted| (it.chain.clone(), it.rule.as_ref().map(|rule| rule.text.clone()));
                let then: HashMap<_, _> = then.iter().map(|it| (key(it), it.packets)).collect();
                let risen = now.into_iter().map(|now| Counted {
                    packets: now.packets.saturating_sub(then.get(&key(&now)).copied().unwrap_or(0)),
                    ..now
                });
                trace.counted = risen.filter(|it| it.packets > 0).take(MOST_HOPS).collect();
            }
            Err(error) => trace.unread.push(Unread { part: "legacy iptables".into(), why: error.to_string() }),
        }
    }
}

impl Watching {
    pub fn begin(watch: Watch) -> Watching {
        let (names, stop) = (links::names(), Arc::new(AtomicBool::new(false)));
        let trace = || {
            let (socket, names, stop, mut bases) = (events::subscribe()?, names.clone(), stop.clone(), Vec::new());
            chains::all(|chain| bases.extend(chain.hook.is_some().then_some(chain)))?;
            let tables = tracing::install(&watch, &bases)?;
            let listen = move || {
                let mut heard = Heard::default();
                let has_lost = events::listen(socket, &names, &stop, |event| heard.add(event));
                Heard { is_cut: heard.is_cut || has_lost, ..heard }
            };
            Ok((tables, thread::Builder::new().spawn(listen)?))
        };
        Watching { before: Counters::read(&names), tracing: trace(), watch, names, stop }
    }

    pub fn end(self, known: &mut Rules) -> Trace {
        let (Watching { watch, names, before, stop, tracing }, mut trace) = (self, Trace::default());
        let mut lacks = |why: String| trace.unread.push(Unread { part: "trace".into(), why });
        let heard = tracing.map(|(tables, listener)| {
            drop(tables);
            stop.store(true, Relaxed);
            listener.join().unwrap_or_default()
        });
        let why = |error| format!("{error}; a trace takes nftables in Linux 5.13 or later");
        let heard = heard.map_err(|error| lacks(why(error))).unwrap_or_default();
        heard.is_cut.then(|| lacks("there were more packets than it holds".to_owned()));
        Counters::read(&names).since(before, &mut trace);

        let routed = heard.sightings.iter().filter(|(at, _)| matches!(at, Waypoint::ToRouting | Waypoint::Sent));
        let packets = watch.routes_to.iter().copied().map(Packet::to).chain(routed.map(|(_, packet)| packet.clone()));
        let mut asked = HashSet::new();
        let is_new = |it: &Packet| {
            asked.insert((
                it.from.ip(),
                it.to.ip(),
                it.protocol,
                it.to.port().min(it.from.port()),
                it.input.clone(),
                it.mark,
            ))
        };
        trace.lookups =
            packets.filter(is_new).take(MOST_LOOKUPS).filter_map(|it| routes::look_up(it, &names)).collect();
        trace.hops = heard.events.into_iter().filter_map(|event| known.hop(event)).collect();
        Trace { sightings: heard.sightings, ..trace }
    }
}

/// The chains that packets have been through, each with whether the node's own program has worded it.
#[derive(Default)]
pub struct Rules(HashMap<ChainId, (Vec<Rule>, bool)>);

impl Rules {
    /// Nothing for a rule that has no effect.
    fn hop(&mut self, Event { chain, handle, verdict, packet }: Event) -> Option<Hop> {
        let Some(handle) = handle else { return Some(Hop { packet, chain, rule: None, verdict }) };
        let (rules, is_worded) = self.0.entry(chain.clone()).or_default();
        if rules.iter().all(|rule| rule.handle != handle) {
            (*rules, *is_worded) = Default::default();
            let _ = chains::rules(Some(&chain), |_, read| rules.push(read()));
        }
        // Its program may have written the chain again since.
        let gone = || Rule { handle, text: "a rule that has since been removed".to_owned(), ..Rule::default() };
        let find = |rules: &[Rule]| rules.iter().find(|rule| rule.handle == handle).cloned().unwrap_or_else(gone);
        let ends_it = matches!(verdict, Verdict::Drop | Verdict::Stolen);
        if !ends_it && verdict != Verdict::Accept && find(rules).effects.is_empty() {
            return None;
        }
        if !*is_worded && (ends_it || chain.manager().is_none()) {
            chains::reword(&chain, rules);
            *is_worded = true;
        }
        Some(Hop { packet, rule: Some(find(rules)), chain, verdict })
    }
}
