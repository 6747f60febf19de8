//! An IPsec policy that selects the flow's packets, and that the peer lacks.

use nodeproof_node::IpsecPolicy;

use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let mut all = Vec::new();
    for view in scene.views.iter().filter(|_| scene.is_cut() || scene.says(&["not permitted"])) {
        let packets =
            || view.trace.sightings.iter().map(|(_, it)| it).chain(view.trace.lookups.iter().map(|it| &it.packet));
        for policy in view.node.state.ipsec_policies.iter().filter(|it| packets().any(|packet| selects(it, packet))) {
            let is_alike = |its: &IpsecPolicy| (its.blocks, &its.direction) == (policy.blocks, &policy.direction);
            if view.on_peer("ipsecPolicies", |peer| peer.state.ipsec_policies.iter().any(is_alike)) == Peer::Lacks {
                let text =
                    format!("policy {policy}, which {}", if policy.blocks { "blocks" } else { "requires IPsec" });
                let suspect = Suspect::new(
                    Mechanism::PacketDropped,
                    &Part::IpsecPolicy.to_string(),
                    view.node.name,
                    "the IPsec policies (xfrm)",
                    text,
                )
                .noting(view.compared(Peer::Lacks, "policy"))
                .undone_by(command_line(format!("ip xfrm policy delete {policy}")))
                .quoting(policy);
                let is_counted = view.trace.drops.keys().any(|name| name.starts_with("Xfrm"));
                all.push(if is_counted {
                    suspect.traced(TRACED - 2)
                } else {
                    suspect.differs(if policy.blocks { DECISIVE } else { RELEVANT })
                });
            }
        }
    }
    all
}

fn selects(policy: &IpsecPolicy, packet: &Packet) -> bool {
    (policy.from.contains(&packet.from.ip()) || packet.from.ip().is_unspecified())
        && policy.to.contains(&packet.to.ip())
        && policy.protocol.is_none_or(|protocol| protocol == packet.protocol)
        && policy.source_port.is_none_or(|port| port == packet.from.port())
        && policy.port.is_none_or(|port| port == packet.to.port())
}
