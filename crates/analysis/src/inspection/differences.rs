//! How a node differs from a peer.

use std::collections::BTreeSet;

use nodeproof_node::{MAIN_TABLE, Route, State};
use serde::Serialize;

use super::entries::{Entry, Node, Part};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub kind: Part,
    /// What the node has. `None` if it lacks what its peer has.
    pub node: Option<String>,
    pub peer: Option<String>,
}

pub(super) struct Pair {
    pub part: Part,
    pub key: String,
    pub own: Option<Entry>,
    pub peer_s: Option<Entry>,
}

/// What sets a node apart from every one of its peers, with what the first has in its place.
pub fn differences((name, state): (&str, &State), peers: &[(&str, &State)]) -> Vec<Difference> {
    let mut each = peers.iter().map(|(peer, its)| pairs(Node { name, state }, Node { name: peer, state: its }));
    let mut all = each.next().unwrap_or_default();
    each.for_each(|others| all.retain(|one| others.iter().any(|it| (it.part, &it.key) == (one.part, &one.key))));
    let shown = |entry: Option<Entry>| entry.map(|entry| entry.shown);
    all.into_iter().map(|it| Difference { kind: it.part, node: shown(it.own), peer: shown(it.peer_s) }).collect()
}

/// What either node could not read is no difference.
pub(super) fn pairs(node: Node, peer: Node) -> Vec<Pair> {
    let (mut own, mut peer_s) = (node.entries(), peer.entries());
    let keys = BTreeSet::from_iter(own.keys().chain(peer_s.keys()).cloned());
    let both = keys.into_iter().map(|key| Pair {
        own: own.remove(&key),
        peer_s: peer_s.remove(&key),
        part: key.0,
        key: key.1,
    });
    let is_known = |state: &State, part: Part, other: Option<&Entry>| {
        let file = other.and_then(|entry| entry.setting.as_ref()).map(|setting| setting.file.as_str());
        let is_kept = part == Part::KubeletSetting && file.is_some_and(|file| state.file(file).is_some());
        is_kept || part.sources().iter().copied().chain(file).all(|source| state.is_whole(source))
    };
    let differs = |pair: &Pair| match (&pair.own, &pair.peer_s) {
        (Some(own), Some(its)) => own.value != its.value && own.shown != its.shown,
        // A link that only one has is a difference, and its sysctls are no more of them.
        _ if matches!(pair.part, Part::Sysctl | Part::CgroupLimit) => false,
        (None, its) => is_known(node.state, pair.part, its.as_ref()),
        (own, None) => is_known(peer.state, pair.part, own.as_ref()),
    };
    let mut all = Vec::from_iter(both.filter(differs));
    let lists =
        |state: &State, pair: &Pair| state.processes.iter().any(|it| pair.key.starts_with(&format!("{} ", it.name)));
    let is_a_limit = |pair: &Pair| pair.own.iter().chain(&pair.peer_s).any(|entry| entry.shown.contains(": max "));
    all.retain(|pair| {
        pair.part != Part::Process || !is_a_limit(pair) || lists(node.state, pair) && lists(peer.state, pair)
    });
    all.extend(missing_routes(node, peer));
    all.sort_by_key(|pair| (pair.part, pair.own.is_none()));
    all
}

/// The peer's routes through a gateway, to where the node has neither a route nor an address.
fn missing_routes(node: Node, peer: Node) -> Vec<Pair> {
    let routed = BTreeSet::from_iter(node.state.routes.iter().map(|route| route.to));
    let is_lacking = |route: &&Route| {
        let is_inside = |to: &ipnet::IpNet| route.to.contains(to);
        !routed.range(route.to..).next().is_some_and(is_inside)
            && !node.state.files.iter().any(|it| it.text.contains(&route.to.to_string()))
    };
    let through = peer.state.routes.iter().filter(|it| it.table == MAIN_TABLE && it.via.is_some());
    let elsewhere = through.filter(|it| it.via.is_some_and(|via| node.state.link_at(via).is_none()));
    let pair = |route: &Route| {
        let peer_s = Some(Entry { value: String::new(), shown: route.to_string(), setting: None });
        Pair { part: Part::Route, key: route.to.to_string(), own: None, peer_s }
    };
    elsewhere.filter(|_| node.state.is_whole("routes")).filter(is_lacking).map(pair).collect()
}
