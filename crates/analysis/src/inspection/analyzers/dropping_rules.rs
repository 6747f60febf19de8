//! The rule or the policy at which the flow's packets end: by the trace, or where that cannot see, by counters.

use nodeproof_node::{Counted, Effect, Hop, Verdict};

use super::packet_rules::Met;
use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let views = scene.views.iter().filter(|_| !scene.got_through());
    views.flat_map(|view| [traced(scene, view), counted(scene, view), of_arp(scene, view)].concat()).collect()
}

/// The rule that took the most comes first.
fn traced(scene: &Scene, view: &View) -> Vec<Suspect> {
    let ends = |hop: &&Hop| matches!(hop.verdict, Verdict::Drop | Verdict::Stolen);
    let id = |hop: &Hop| (hop.chain.clone(), hop.rule.as_ref().map(|rule| rule.handle));
    let mut hops = Vec::from_iter(view.trace.hops.iter().filter(ends));
    // A queue's program may well give the packet back.
    hops.retain(|hop| hop.verdict == Verdict::Drop || view.lost_inside() > 0 || hop.chain.family == "netdev");
    hops.sort_by_key(|hop| id(hop));
    let mut each = Vec::from_iter(hops.chunk_by(|one, other| id(one) == id(other)));
    each.sort_by_key(|hits| std::cmp::Reverse(hits.len()));
    let suspect = |hop: &Hop| weigh(scene, Met { view, chain: &hop.chain, rule: hop.rule.as_ref() }, TRACED);
    each.into_iter().filter_map(|hits| suspect(hits[0])).collect()
}

fn weigh(scene: &Scene, met: Met, support: u8) -> Option<Suspect> {
    let suspect = met.suspect(Mechanism::PacketDropped);
    match (met.is_managed(), met.on_peer()) {
        // Ours only keep a packet that has lost its way from leaving the cluster.
        _ if met.chain.manager() == Some("nodeproof") => None,
        (false, Peer::Lacks) => Some(suspect.traced(support)),
        (false, Peer::Unknown) => Some(suspect.traced(support - 1)),
        // On a healthy node too, such rules take a stray packet now and then.
        _ if !scene.is_cut() => None,
        (false, Peer::Has) => Some(match lacking_before(&met) {
            Some(rule) => suspect.noting(met.view.of_peer(format!("has it too, after `{rule}`"))).traced(RELEVANT + 5),
            None => suspect.traced(SYMPTOM + 5),
        }),
        (true, _) => Some(suspect.traced(SYMPTOM)),
    }
}

/// A rule by which the peer lets packets past in the same chain, and which this node does not have.
fn lacking_before(met: &Met) -> Option<String> {
    let (node, peer) = (met.view.node, met.view.peer?);
    let own = Vec::from_iter(node.state.chain(met.chain)?.rules.iter().map(|rule| node.normal(&rule.text)));
    let mut its = peer.state.chain(met.chain)?.rules.iter().filter(|rule| !rule.does(Effect::Drop));
    its.find(|rule| !own.contains(&peer.normal(&rule.text))).map(|rule| rule.text.clone())
}

/// A counter rises for anyone's packets, so the one that rose by as many as the node lost of ours is the likeliest.
fn counted(scene: &Scene, view: &View) -> Vec<Suspect> {
    let (lost, is_blind) = (view.lost_inside() as u64, view.trace.unread.iter().any(|it| it.part == "trace"));
    let has_no_sightings = view.trace.sightings.is_empty() && (is_blind || !view.node.state.is_whole("links"));
    let drops =
        |it: &&Counted| it.rule.as_ref().is_none_or(|rule| rule.does(Effect::Drop) || rule.does(Effect::Divert));
    let is_explained = view.trace.hops.iter().any(|hop| hop.verdict == Verdict::Drop);
    let risen = view.trace.counted.iter().filter(drops).filter(|_| lost > 0 && !is_explained || has_no_sightings);
    let mut all = Vec::from_iter(
        risen.map(|it| (it.packets.abs_diff(lost), Met { view, chain: &it.chain, rule: it.rule.as_ref() })),
    );
    all.sort_by_key(|(error, met)| (met.is_managed() || met.on_peer() == Peer::Has, *error));
    let is_a_tie = matches!(&all[..], [(one, _), (other, next), ..] if (one == other || lost == 0) && next.on_peer() != Peer::Has && !next.is_managed());
    let first = all.into_iter().next().filter(|_| !is_a_tie).and_then(|(_, met)| weigh(scene, met, TRACED));
    let weaken = |it: Suspect| if lost == 0 { it.clone().differs(it.support.min(ON_PATH)) } else { it };
    first.map(weaken).into_iter().collect()
}

/// No trace follows ARP. Its rules are suspected where a neighbour on the path does not answer.
fn of_arp(scene: &Scene, view: &View) -> Vec<Suspect> {
    let chains = view.node.state.chains.iter().filter(|chain| chain.id.family == "arp" || chain.id.family == "netdev");
    let rules = chains.flat_map(|chain| {
        let is_about_arp = move |text: &str| chain.id.family == "arp" || text.contains("arp");
        let dropping = chain.rules.iter().filter(move |rule| rule.does(Effect::Drop) && is_about_arp(&rule.text));
        let policy = chain.hook.as_ref().filter(|hook| hook.drops && is_about_arp("")).map(|_| None);
        dropping.map(Some).chain(policy).map(|rule| Met { view, chain: &chain.id, rule })
    });
    let odd = rules
        .filter(|met| !met.is_managed() && met.on_peer() == Peer::Lacks && super::topics::has_silent_neighbour(scene));
    odd.map(|met| met.suspect(Mechanism::PacketDropped).differs(ON_PATH)).collect()
}
