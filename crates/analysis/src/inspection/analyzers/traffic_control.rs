//! A qdisc that dropped or held packets while the flow was sent, or a filter that took them.

use nodeproof_node::{Filter, Qdisc, TcHandle};

use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let views = scene.views.iter().filter(|_| scene.flow.sender.is_some() && !scene.got_through());
    views.flat_map(|view| [qdiscs(scene, view), filters(scene, view)].concat()).collect()
}

fn qdiscs(scene: &Scene, view: &View) -> Vec<Suspect> {
    let (node, is_slow) = (view.node, scene.seen.failed_with(ErrorKind::Slow));
    let is_on_path = |it: &Qdisc| {
        scene.goes_by(view, &it.device)
            || node.state.link(&it.device).is_some_and(|link| link.kind.as_deref() == Some("ifb"))
    };
    // A limit far above what was measured is not what holds it there.
    let most = scene.seen.bits_per_second.map_or(10_000_000, |measured| measured.max(100_000).saturating_mul(8));
    let harms = |it: &Qdisc| match it.bits_per_second {
        Some(rate) => rate <= most && (it.drops > 0 || it.overlimits > 0 || is_slow),
        None => it.drops > 0 || is_slow && it.options.contains("delay"),
    };
    let describe =
        |node: Node, it: &Qdisc| (node.device(&it.device), it.kind.clone(), it.bits_per_second, it.options.clone());
    let on_peer = |it: &Qdisc| {
        view.on_peer("qdiscs", |peer| peer.state.qdiscs.iter().any(|its| describe(peer, its) == describe(node, it)))
    };
    let mut found = Vec::from_iter(
        view.trace.qdiscs.iter().filter(|it| it.parent != TcHandle::INGRESS && is_on_path(it) && harms(it)),
    );
    found.retain(|it| on_peer(it) != Peer::Has);
    // A parent counts its children's drops as well.
    found
        .sort_by_key(|it| (it.bits_per_second.unwrap_or(u64::MAX), it.options.is_empty(), it.parent == TcHandle::ROOT));
    let suspect = |it: &&Qdisc| {
        let has_own_root = |peer: Node| {
            peer.state
                .qdiscs
                .iter()
                .any(|its| its.device == it.device && its.parent == TcHandle::ROOT && its.handle.0 != 0)
        };
        let undo = command_line(format!("tc qdisc del dev {} root", it.device))
            .filter(|_| !view.peer.is_some_and(has_own_root));
        Suspect::new(Mechanism::TrafficLimited, &Part::Qdisc.to_string(), node.name, format!("link {}", it.device), it)
            .noting(view.compared(on_peer(it), "qdisc"))
            .undone_by(undo)
            .traced(if is_slow { TRACED + 1 } else { TRACED - 2 })
    };
    found.first().map(suspect).into_iter().collect()
}

/// A filter acts outside netfilter, so the trace has lost nothing inside the node.
fn filters(scene: &Scene, view: &View) -> Vec<Suspect> {
    let node = view.node;
    let describe = |node: Node, it: &Filter| (node.device(&it.device), it.parent, it.kind.clone(), it.actions.clone());
    let suspect = |it: &Filter| {
        let peer = view
            .on_peer("filters", |peer| peer.state.filters.iter().any(|its| describe(peer, its) == describe(node, it)));
        let has_acted = view.trace.filters.iter().any(|risen| risen.place() == it.place());
        let has_dropped = view.trace.qdiscs.iter().any(|risen| risen.device == it.device && risen.drops > 0);
        let is_likely = has_acted || has_dropped || it.packets.is_none() && view.is_suspected;
        (peer == Peer::Lacks && is_likely && scene.goes_by(view, &it.device) && view.lost_inside() == 0).then(|| {
            let suspect = Suspect::new(
                Mechanism::TrafficLimited,
                &Part::TcFilter.to_string(),
                node.name,
                format!("link {}, {}", it.device, if it.is_ingress() { "ingress" } else { "egress" }),
                it,
            )
            .noting(view.compared(peer, "filter"))
            .undone_by(command_line(format!("tc filter del {}", it.place())));
            if has_dropped { suspect.traced(TRACED - 1) } else { suspect.differs(ON_PATH + u8::from(has_acted)) }
        })
    };
    node.state.filters.iter().filter_map(suspect).collect()
}
