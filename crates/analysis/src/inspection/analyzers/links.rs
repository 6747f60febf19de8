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
    }
    all
}

fn compare(scene: &Scene, view: &View, own: &Link, its: &Link) -> Option<Suspect> {
    // What it has, what the peer has, and how `ip link set` makes it so.
    let (text, peer_s, words, support) = if !own.is_up && its.is_up {
        ("state down".to_owned(), "up".to_owned(), None, DECISIVE + 4)
    } else if let Some(((id, port), (its_id, its_port))) = own.vxlan.zip(its.vxlan).filter(|(own, its)| own != its) {
        (format!("vxlan id {id} dstport {port}"), format!("id {its_id} dstport {its_port}"), None, DECISIVE + 4)
    } else if own.mtu != its.mtu && scene.is_about_size() {
        let words = format!("mtu {}", its.mtu);
        (format!("mtu {}", own.mtu), words.clone(), Some(words), if own.mtu < its.mtu { DECISIVE } else { RELEVANT })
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
