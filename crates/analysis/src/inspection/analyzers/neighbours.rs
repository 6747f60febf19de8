//! A next hop whose neighbour entry, or whose entry in a VXLAN device's forwarding table, leads elsewhere.

use nodeproof_node::{Lookup, Neighbour};

use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let lookups = scene.views.iter().flat_map(|view| view.trace.lookups.iter().map(move |lookup| (view, lookup)));
    let lost = lookups.filter(|(view, lookup)| scene.is_cut() && scene.vanished_after(view, &lookup.packet));
    lost.filter_map(|(view, lookup)| of_next_hop(scene, view, lookup)).collect()
}

fn of_next_hop(scene: &Scene, view: &View, lookup: &Lookup) -> Option<Suspect> {
    let route = lookup.route.as_ref().ok()?;
    let (address, device) = (route.via.unwrap_or(lookup.packet.to.ip()), route.device.as_deref()?);
    let on_device = |it: &&Neighbour| it.device == device;
    let is_it = |it: &&Neighbour| on_device(it) && it.address == address && !it.is_forwarding;
    let entry = view.node.state.neighbours.iter().find(is_it)?;
    let others = || scene.inspection.nodes.iter().filter(|it| it.name != view.node.name);
    let holder = others().find_map(|it| Some((it, it.state.as_ref().ok()?.link_at(address)?)));
    let is_permanent = |it: &Neighbour| it.state == "permanent";
    let are_usual = view.on_peer("neighbours", |peer| {
        peer.state.neighbours.iter().any(|it| peer.device(&it.device) == view.node.device(device) && is_permanent(it))
    });
    let suspect = |entry: &Neighbour| {
        Suspect::new(
            Mechanism::PacketMisrouted,
            &Part::Neighbour.to_string(),
            view.node.name,
            format!("link {device}"),
            entry,
        )
    };
    let delete = command_line(format!("ip neighbour del {address} dev {device}"));
    match holder.and_then(|(node, link)| Some((node, link.mac.as_ref()?))) {
        Some((node, mac)) if entry.mac.as_ref().is_some_and(|own| own != mac) => {
            let replace =
                command_line(format!("ip neighbour replace {address} dev {device} lladdr {mac} nud permanent"));
            let undo = if are_usual == Peer::Lacks { delete } else { replace };
            Some(suspect(entry).noting(format!("{} has {mac}", node.name)).undone_by(undo).differs(DECISIVE + 7))
        }
        Some((node, mac)) => {
            let mut forwarding = view.node.state.neighbours.iter().filter(on_device).filter(|it| it.is_forwarding);
            let wrong = forwarding.find(|it| it.mac.as_ref() == Some(mac))?;
            node.state.as_ref().is_ok_and(|its| its.link_at(wrong.address).is_none()).then_some(())?;
            let right = scene.facts.iter().find(|it| it.name == node.name)?.internal_ip?;
            let undo = command_line(format!("bridge fdb replace {mac} dev {device} dst {right}"));
            Some(suspect(wrong).noting(format!("{} is at {right}", node.name)).undone_by(undo).differs(DECISIVE + 7))
        }
        None => (is_permanent(entry) && are_usual == Peer::Lacks)
            .then(|| suspect(entry).noting(view.compared(are_usual, "entry")).undone_by(delete).differs(ON_PATH + 4)),
    }
}
