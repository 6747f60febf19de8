//! An inspection as text, for the run's evidence.

use std::collections::BTreeSet;

use nodeproof_model::Evidence;
use nodeproof_node::{Backend, ChainId, Packet, Rule, State, Trace};

use super::{
    differences::differences,
    entries::{Node, Part},
    findings::Inspection,
    scene::Scene,
};

/// Under what the store keeps of a file, which it would cut from the start and so move every line.
const MOST_BYTES: usize = 60 << 10;
/// Of each kind, for one flow. Those that follow are like them.
const MOST_LINES: usize = 24;

impl Inspection {
    /// For each node: what became of the packets, how it differs from its peer, and its state.
    pub fn evidence(&self) -> Vec<Evidence> {
        self.nodes.iter().flat_map(|node| self.evidence_of(&node.name)).collect()
    }

    pub(crate) fn evidence_of(&self, name: &str) -> Vec<Evidence> {
        let of_state = format!("State of {name}");
        let state = match self.nodes.iter().find(|it| it.name == name).map(|it| &it.state) {
            Some(Ok(state)) => state,
            Some(Err(why)) => return vec![file(of_state, vec![format!("(not available: {why})")])],
            None => return Vec::new(),
        };
        let mut followed = Vec::new();
        for flow in self.flows.iter().filter(|flow| flow.traces.iter().any(|(node, _)| node == name)) {
            let scene = Scene::of(self, &[], flow);
            followed.push(format!("{}: {}", flow.probe, flow.seen));
            let trace = scene.views.iter().find(|view| view.node.name == name).map(|view| &view.trace);
            followed
                .extend(trace.into_iter().flat_map(of_trace).map(|line| format!("  {line}")).chain([String::new()]));
        }
        let differing = self.peer_of(name).map(|peer| {
            let lines = differences((name, state), &[peer]).into_iter().flat_map(|it| {
                let own = it.node.map(|own| format!("+ {}: {own}", it.kind));
                own.into_iter().chain(it.peer.map(|its| format!("- {}: {its}", it.kind)))
            });
            let key = format!("+ is on {name}, and - on {}", peer.0);
            file(format!("How {name} differs from {}", peer.0), [key].into_iter().chain(lines).collect())
        });
        let followed = (!followed.is_empty()).then(|| file(format!("Packets followed on {name}"), followed));
        followed.into_iter().chain(differing).chain([file(of_state, of_node(name, state))]).collect()
    }
}

fn file(title: String, lines: Vec<String>) -> Evidence {
    let (mut text, count) = (String::new(), lines.len());
    for (place, line) in lines.into_iter().enumerate() {
        if text.len() > MOST_BYTES - 2000 {
            text += &format!("({} more lines are left out)\n", count - place);
            break;
        }
        text += &format!("{:.900}\n", line.replace('\n', " "));
    }
    Evidence { title, text }
}

fn of_trace(trace: &Trace) -> Vec<String> {
    let rule = |chain: &ChainId, rule: Option<&Rule>| {
        let numbered = if chain.backend == Backend::Legacy { "rule" } else { "handle" };
        rule.map_or(format!("{chain}: policy drop"), |rule| {
            format!("{chain}, {numbered} {}: {}", rule.handle, rule.text)
        })
    };
    // One line stands for all connections between the same addresses.
    let way = |it: &Packet| (it.from.ip(), it.to.ip(), it.protocol, it.input.clone());
    let (mut seen, mut met, mut lines) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    let sightings = trace.sightings.iter().filter(|(at, packet)| seen.insert((at.to_string(), way(packet))));
    lines.extend(sightings.take(MOST_LINES).map(|(at, packet)| format!("{at}: {packet}")));
    let mut hops =
        Vec::from_iter(trace.hops.iter().filter(|hop| met.insert((&hop.chain, hop.rule.as_ref().map(|it| it.handle)))));
    hops.sort_by_key(|hop| hop.chain.manager().is_some() && hop.verdict != nodeproof_node::Verdict::Drop);
    let hops = hops.into_iter().take(MOST_LINES);
    lines.extend(
        hops.map(|hop| {
            format!("{} (verdict {}, for {})", rule(&hop.chain, hop.rule.as_ref()), hop.verdict, hop.packet)
        }),
    );
    let mut counted = Vec::from_iter(&trace.counted);
    counted.sort_by_key(|it| it.chain.manager().is_some());
    let counted = counted.into_iter().take(MOST_LINES);
    lines.extend(counted.map(|it| format!("{} (counted {} packets)", rule(&it.chain, it.rule.as_ref()), it.packets)));
    lines.extend(trace.lookups.iter().map(|lookup| {
        let route = lookup.route.as_ref().map_or_else(ToString::to_string, ToString::to_string);
        format!("route of {}: {route}", lookup.packet)
    }));
    let busy = trace.qdiscs.iter().filter(|it| it.drops + it.overlimits > 0 || it.bits_per_second.is_some());
    lines.extend(busy.map(|it| format!("{it} (dropped {}, over its limit {} times)", it.drops, it.overlimits)));
    lines.extend(trace.filters.iter().map(|it| format!("{it} (acted on {} packets)", it.packets.unwrap_or(0))));
    lines.extend(trace.drops.iter().map(|(name, rise)| format!("drop counter {name}: {rise} more")));
    lines.extend(trace.unread.iter().map(|unread| format!("(not available: {unread})")));
    lines
}

/// Sysctls are many, and come last.
fn of_node(name: &str, state: &State) -> Vec<String> {
    let mut lines = Vec::from_iter(state.unread.iter().map(|unread| format!("(not available: {unread})")));
    lines.extend(state.conntrack.map(|it| format!("conntrack: {} of {} entries", it.count, it.most)));
    lines.extend(state.drops.iter().map(|(name, count)| format!("drop counter {name}: {count}")));
    let mut entries = Vec::from_iter(Node { name, state }.entries());
    entries.retain(|((part, _), _)| !matches!(part, Part::Route | Part::Neighbour));
    entries.sort_by_key(|((part, _), _)| *part == Part::Sysctl);
    lines.extend(state.routes.iter().take(200).map(|it| format!("route: {it}")));
    lines.extend(state.neighbours.iter().take(200).map(|it| format!("neighbour: {it}")));
    lines.extend(entries.into_iter().map(|((part, _), entry)| format!("{part}: {}", entry.shown)));
    lines
}
