//! A packet for a Service that kube-proxy's rules leave as it is.

use nodeproof_node::{Effect, Verdict};

use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    use Path::*;
    let is_by_address =
        matches!(scene.seen.path, ClusterIp | OwnService | HostToService | DnsService | HostToDns | ApiByIp);
    let suspect = |view: &View| {
        let address = scene.seen.address.filter(|_| is_by_address && scene.is_cut())?;
        let sent = Vec::from_iter(view.trace.sightings.iter().filter(|(_, it)| it.to.ip() == address));
        // It has passed the place where it would have been translated.
        let is_past = |(at, it): &&(Waypoint, Packet)| {
            *at == Waypoint::ToRouting || *at == Waypoint::Leaves && it.input.is_none()
        };
        let is_dropped_later = view.trace.hops.iter().any(|hop| {
            hop.verdict == Verdict::Drop && hop.packet.to.ip() == address && hop.chain.manager() == Some("nodeproof")
        });
        let is_translated =
            view.trace.hops.iter().filter_map(|hop| hop.rule.as_ref()).any(|rule| rule.does(Effect::Dnat));
        // Under IPVS the address is the node's own, and the packet is translated later.
        let has_its_rules = view.node.state.chains.iter().any(|chain| chain.id.manager() == Some("kube-proxy"));
        let is_untouched = (sent.iter().any(is_past) || is_dropped_later) && !is_translated;
        (is_untouched && has_its_rules && view.node.state.link_at(address).is_none()).then(|| {
            let text = "its rules do not translate the Service's address";
            let suspect = Suspect::new(Mechanism::ComponentStalled, "component", view.node.name, "kube-proxy", text);
            suspect.quoting(format!("> {address}:")).traced(LOCATES + 5)
        })
    };
    let is_sender = |view: &&View| scene.flow.sender.as_ref().is_some_and(|sender| sender.node() == view.node.name);
    scene.views.iter().filter(is_sender).filter_map(suspect).collect()
}
