//! Which policy rule and route a packet meets. The kernel says whether a lookup fails, and not where.

use std::net::SocketAddr;

use nodeproof_node::{Packet, PolicyAction, PolicyRule, Route, State};

/// The rule that decides, and its route unless it refuses by itself. `without` is taken to be gone.
pub(super) fn walk<'a>(
    state: &'a State,
    packet: &Packet,
    without: Option<&Route>,
) -> Option<(&'a PolicyRule, Option<&'a Route>)> {
    let mut from = 0;
    for rule in state.policy_rules.iter().filter(|rule| selects(rule, packet)) {
        match rule.action {
            _ if rule.priority < from => {}
            PolicyAction::Goto(priority) => from = priority,
            PolicyAction::Refuse(_) => return Some((rule, None)),
            PolicyAction::Lookup(table) => {
                let fitting = state.routes.iter().filter(|it| it.table == table && it.to.contains(&packet.to.ip()));
                let rank = |it: &&Route| (std::cmp::Reverse(it.to.prefix_len()), it.metric);
                let route = fitting.filter(|it| Some(*it) != without).min_by_key(rank);
                let is_suppressed =
                    |it: &Route| rule.suppressed_length.is_some_and(|most| u32::from(it.to.prefix_len()) <= most);
                if let Some(route) = route.filter(|it| it.kind.as_deref() != Some("throw") && !is_suppressed(it)) {
                    return Some((rule, Some(route)));
                }
            }
            PolicyAction::Nothing => {}
        }
    }
    None
}

fn selects(rule: &PolicyRule, packet: &Packet) -> bool {
    let is_in =
        |ports: Option<(u16, u16)>, end: SocketAddr| ports.is_none_or(|(low, high)| (low..=high).contains(&end.port()));
    let fits = rule.from.is_none_or(|range| range.contains(&packet.from.ip()))
        && rule.to.is_none_or(|range| range.contains(&packet.to.ip()))
        && rule.input.as_deref().is_none_or(|name| name == packet.input.as_deref().unwrap_or("lo"))
        && rule.output.is_none()
        && rule.mark.is_none_or(|(mark, mask)| (packet.mark ^ mark) & mask == 0)
        && rule.protocol.is_none_or(|protocol| protocol == packet.protocol)
        && is_in(rule.source_ports, packet.from)
        && is_in(rule.ports, packet.to);
    rule.is_ipv6 == packet.to.is_ipv6() && !rule.has_more && fits != rule.is_inverted
}
