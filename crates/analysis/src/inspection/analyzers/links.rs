//! A link on the flow's path that is not as the peer's of the same name.

use nodeproof_node::Link;

use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let mut all = Vec::new();
    for view in scene.suspected().filter(|_| scene.flow.sender.is_some() && !scene.got_through()) {
        let its_links = view.peer.iter().flat_map(|peer| &peer.state.links);
        for its in its_links.filter(|its| !its.is_a_pod_s() && scene.goes_by(view, &its.name)) {
            all.extend(view.node.state.link(&its.name).and_then(|own| compare(scene, view, own, its)));
        }
        all.extend(pod_link_down(scene, view));
    }
    all
}

/// A CNI never leaves a running pod's link down.
fn pod_link_down(scene: &Scene, view: &View) -> Option<Suspect> {
    let is_down = |link: &&Link| link.is_a_pod_s() && !link.is_up;
    let is_unheard = scene.is_cut() && scene.seen.path == Path::SameNode && view.trace.sightings.is_empty();
    let down = Vec::from_iter(view.node.state.links.iter().filter(is_down).map(|link| link.name.as_str()));
    let peer = view.on_peer("links", |peer| peer.state.links.iter().any(|link| is_down(&link)));
    (is_unheard && !down.is_empty() && peer == Peer::Lacks).then(|| {
        let place = format!("the pods' links {}", down.join(", "));
        let suspect =
            Suspect::new(Mechanism::PacketMisrouted, &Part::Link.to_string(), view.node.name, place, "state down");
        suspect.noting("something on the node takes them down".to_owned()).quoting("route of ").differs(DECISIVE)
    })
}

fn compare(scene: &Scene, view: &View, own: &Link, its: &Link) -> Option<Suspect> {
    // What it has, what the peer has, and how `ip link set` makes it so.
    let (text, peer_s, words, support) = if !own.is_up && its.is_up {
        ("state down".to_owned(), "up".to_owned(), None, DECISIVE + 4)
    } else if let Some(((id, port), (its_id, its_port))) = own.vxlan.zip(its.vxlan).filter(|(own, its)| own != its) {
        (format!("vxlan id {id} dstport {port}"), format!("id {its_id} dstport {its_port}"), None, DECISIVE + 4)
    } else if let Some(master) = own.master.as_ref().filter(|_| its.master.is_none() && scene.is_cut()) {
        (format!("master {master}"), "none".to_owned(), Some("nomaster".to_owned()), DECISIVE)
    } else if own.mtu != its.mtu && scene.is_about_size() {
        let words = format!("mtu {}", its.mtu);
        // A tunnel's follows from that of the link beneath it.
        let support = if own.mtu < its.mtu { DECISIVE + u8::from(!own.is_a_tunnel()) } else { RELEVANT };
        (format!("mtu {}", own.mtu), words.clone(), Some(words), support)
    } else if !own.has_arp && its.has_arp && scene.is_cut() {
        ("arp off".to_owned(), "arp on".to_owned(), Some("arp on".to_owned()), DECISIVE)
    } else if own.has_xdp && !its.has_xdp && view.lost_inside() == 0 {
        ("an XDP program".to_owned(), "none".to_owned(), Some("xdp off".to_owned()), RELEVANT + 6)
    } else {
        return None;
    };
    let suspect = Suspect::new(
        Mechanism::PacketMisrouted,
        &Part::Link.to_string(),
        view.node.name,
        format!("link {}", own.name),
        text,
    );
    let undo = words.and_then(|words| command_line(format!("ip link set dev {} {words}", own.name)));
    Some(suspect.noting(view.of_peer(format!("has {peer_s}"))).undone_by(undo).quoting(own).differs(support))
}
