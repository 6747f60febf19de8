//! What the kernel answered when it was asked for the routes of the flow's packets, and why.

use std::net::IpAddr;

use ipnet::IpNet;
use nodeproof_node::{Hop, LOCAL_TABLE, Link, Lookup, MAIN_TABLE, PolicyRule, Refusal, Route, Verdict};

use crate::inspection::{entries::sysctl_name, fib::walk, scene::*};

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let views = scene.views.iter().filter(|_| !scene.got_through());
    let hops = views.clone().flat_map(|view| view.trace.hops.iter().map(move |hop| (view, hop)));
    let filtered = hops.filter(|(_, hop)| filters_by_reverse_path(hop));
    let filtered = filtered.filter_map(|(view, hop)| Routing { scene, view }.way_back(&hop.packet));
    let lookups = views.flat_map(|view| view.trace.lookups.iter().map(move |lookup| (view, lookup)));
    let relevant =
        lookups.filter(|(view, lookup)| lookup.packet.protocol != 0 || is_needed(scene, view, lookup.packet.to.ip()));
    relevant.filter_map(|(view, lookup)| Routing { scene, view }.explain(lookup)).chain(filtered).collect()
}

/// Such a rule does what `rp_filter` does, and Calico has one on every node.
fn filters_by_reverse_path(hop: &Hop) -> bool {
    let asks = |text: &str| text.contains("rpfilter") || text.contains("fib saddr") && !text.contains(" type ");
    hop.verdict == Verdict::Drop && hop.rule.as_ref().is_some_and(|rule| asks(&rule.text))
}

/// Whether the node itself has to reach an address, to make the request, to answer it, or to carry it in a tunnel.
fn is_needed(scene: &Scene, view: &View, address: IpAddr) -> bool {
    let has_tunnel = view.trace.sightings.iter().any(|(at, packet)| {
        let link = packet.output.as_deref().and_then(|name| view.node.state.link(name));
        *at == Waypoint::Leaves && link.is_some_and(Link::is_a_tunnel)
    });
    match &scene.flow.sender {
        _ if has_tunnel && scene.facts.iter().any(|it| it.internal_ip == Some(address)) => true,
        Some(Sender::Component(node, to)) => node == view.node.name && to.ip() == address,
        Some(Sender::Node(node)) if node == view.node.name => scene.seen.address == Some(address),
        Some(Sender::Kubelet(node)) => node == view.node.name && scene.inspection.node_of_pod(address) == Some(node),
        _ => view.trace.sightings.iter().any(|(at, it)| *at == Waypoint::Delivered && it.from.ip() == address),
    }
}

struct Routing<'a> {
    scene: &'a Scene<'a>,
    view: &'a View<'a>,
}

impl Routing<'_> {
    fn suspect(&self, part: Part, place: impl ToString, text: impl ToString) -> Suspect {
        Suspect::new(Mechanism::PacketMisrouted, &part.to_string(), self.view.node.name, place, text)
    }

    fn refused(&self, packet: &Packet) -> Option<Suspect> {
        let state = self.view.node.state;
        match walk(state, packet, None) {
            Some((rule, None)) => self.of_rule(rule, None, TRACED),
            Some((rule, Some(route))) if route.refuses() => self.of_route(packet, rule, route, TRACED),
            Some(_) => None,
            None => state.is_whole("routes").then(|| self.missing(packet)),
        }
    }

    /// What is wrong with the route to the sender of a packet.
    fn way_back(&self, packet: &Packet) -> Option<Suspect> {
        let back = Packet { from: packet.to, to: packet.from, input: None, ..packet.clone() };
        let odd = |(rule, route): (_, Option<_>)| self.if_odd(&back, rule, route?, TRACED);
        let found = self.refused(&back).or_else(|| walk(self.view.node.state, &back, None).and_then(odd));
        found.map(|suspect| suspect.quoting(packet))
    }

    fn explain(&self, Lookup { packet, route }: &Lookup) -> Option<Suspect> {
        let found = match route {
            Ok(route) => self.astray(packet, route),
            Err(Refusal::ReversePath) => {
                self.way_back(packet).or_else(|| self.of_sysctl(packet, "rp_filter", |value| value == "1"))
            }
            Err(refusal) => {
                let is_off = |value: &str| value == "0" && *refusal == Refusal::HostUnreachable;
                let is_own = || self.of_address(packet.from.ip()).filter(|_| *refusal == Refusal::Invalid);
                self.of_sysctl(packet, "forwarding", is_off).or_else(|| self.refused(packet)).or_else(is_own)
            }
        };
        found.map(|suspect| suspect.quoting(format!("route of {packet}: ")))
    }

    /// For a packet that has a route, and does not get there by it.
    fn astray(&self, packet: &Packet, route: &Route) -> Option<Suspect> {
        let (scene, node) = (self.scene, self.view.node);
        let (rule, stored) = walk(node.state, packet, None)?;
        let (route, is_elsewhere) =
            (stored.unwrap_or(route), scene.owner(packet.to.ip()).is_some_and(|it| it != node.name));
        if route.kind.as_deref() == Some("local") {
            let as_route = || self.of_route(packet, rule, route, TRACED);
            return is_elsewhere.then(|| self.of_address(packet.to.ip()).or_else(as_route))?;
        }
        // Calico gives its routes the MTU of their link, which changes nothing.
        let link_s = route.device.as_deref().and_then(|name| node.state.link(name)).map(|link| link.mtu);
        if route.mtu.is_some() && route.mtu != link_s && scene.is_about_size() {
            return self.if_odd(packet, rule, route, DECISIVE);
        }
        let is_for_own_pod = scene.inspection.node_of_pod(packet.to.ip()) == Some(node.name);
        let is_handed_over = is_for_own_pod && route.via.is_none() && rule.priority != 0 && route.table == MAIN_TABLE;
        if is_handed_over || !scene.is_cut() || !scene.vanished_after(self.view, packet) {
            return None;
        }
        self.if_odd(packet, rule, route, ON_PATH + 2).or_else(|| {
            // The peer shows whether pods on other nodes have routes of their own in this cluster.
            let own_pod =
                scene.inspection.pods.iter().find(|(it, on)| on == node.name && it.is_ipv4() == packet.to.is_ipv4())?;
            let (_, peer_s) = walk(self.view.peer?.state, &Packet::to(own_pod.0), None)?;
            let is_to_a_pod = scene.inspection.node_of_pod(packet.to.ip()).is_some();
            (is_to_a_pod && route.to.prefix_len() == 0 && peer_s?.to.prefix_len() > 0).then(|| self.missing(packet))
        })
    }

    fn if_odd(&self, packet: &Packet, rule: &PolicyRule, route: &Route, support: u8) -> Option<Suspect> {
        let node_at =
            |address| self.scene.facts.iter().find(|it| it.internal_ip == Some(address)).map(|it| it.name.as_str());
        let (pod_s, via) =
            (self.scene.inspection.node_of_pod(packet.to.ip()), route.via.filter(|_| route.to.prefix_len() > 0));
        // Where the peer's routes of this kind lead to nodes, this one has to lead to the pod's.
        let leads_to_nodes = self.view.peer.is_some_and(|peer| {
            let mut alike = peer.state.routes.iter().filter(|it| peer.shape(it) == self.view.node.shape(route));
            alike.clone().next().is_some() && alike.all(|it| it.via.and_then(node_at).is_some())
        });
        if pod_s.is_some() && via.is_some_and(|via| node_at(via) != pod_s) && leads_to_nodes {
            let note = format!("the pod is on {}", pod_s.unwrap_or_default());
            return Some(self.name_route(packet, route).noting(note).traced(support.max(DECISIVE + 6)));
        }
        let is_odd = self.rule_on_peer(rule) == Peer::Lacks || self.route_on_peer(route) == Peer::Lacks;
        is_odd.then(|| self.of_route(packet, rule, route, support))?
    }

    fn rule_on_peer(&self, rule: &PolicyRule) -> Peer {
        let own = self.view.node.normal(&rule.to_string());
        let is_alike = |peer: Node, it: &PolicyRule| it == rule || peer.normal(&it.to_string()) == own;
        // Some CNIs have a rule for each pod.
        let is_for_a_pod =
            |it: &PolicyRule| [it.from, it.to].iter().flatten().any(|it| it.prefix_len() == it.max_prefix_len());
        let is_kin = |it: &PolicyRule| it.priority == rule.priority && is_for_a_pod(it) && is_for_a_pod(rule);
        self.view
            .on_peer("policyRules", |peer| peer.state.policy_rules.iter().any(|it| is_alike(peer, it) || is_kin(it)))
    }

    fn route_on_peer(&self, route: &Route) -> Peer {
        let shape = self.view.node.shape(route);
        self.view.on_peer("routes", |peer| peer.state.routes.iter().any(|it| peer.shape(it) == shape))
    }

    fn of_rule(&self, rule: &PolicyRule, route: Option<&Route>, support: u8) -> Option<Suspect> {
        let (peer, family) = (self.rule_on_peer(rule), if rule.is_ipv6 { " -6" } else { "" });
        let suspect = match route {
            Some(route) => {
                self.suspect(Part::Route, format!("routing table {}, by the policy rule `{rule}`", route.table), route)
            }
            None => self.suspect(Part::PolicyRule, "the policy rules", rule),
        };
        let undo = command_line(format!("ip{family} rule del {rule}")).filter(|_| peer != Peer::Has);
        let support = if peer == Peer::Has { SYMPTOM } else { support };
        Some(suspect.noting(self.view.compared(peer, "rule")).undone_by(undo).traced(support))
    }

    fn of_route(&self, packet: &Packet, rule: &PolicyRule, route: &Route, support: u8) -> Option<Suspect> {
        if ![MAIN_TABLE, LOCAL_TABLE].contains(&route.table) && self.rule_on_peer(rule) != Peer::Has {
            return self.of_rule(rule, Some(route), support);
        }
        // A network's own route that refuses is there for what has no better one.
        let is_shared = self
            .view
            .peer
            .is_some_and(|peer| peer.state.routes.iter().any(|it| peer.shape(it) == self.view.node.shape(route)));
        if route.refuses() && is_shared {
            return Some(self.missing(packet));
        }
        let note = self.view.compared(self.route_on_peer(route), "route");
        Some(self.name_route(packet, route).noting(note).traced(support))
    }

    /// Removing a route is enough only if a good one lies beneath it.
    fn name_route(&self, packet: &Packet, route: &Route) -> Suspect {
        let beneath =
            walk(self.view.node.state, packet, Some(route)).and_then(|(_, route)| route).filter(|it| !it.refuses());
        let is_to_a_pod = self.scene.inspection.node_of_pod(packet.to.ip()).is_some();
        let is_enough = beneath.is_some_and(|it| it.to.prefix_len() > 0 || !is_to_a_pod);
        let delete = command_line(format!("ip route del {route}"));
        let undo = if is_enough {
            delete
        } else {
            delete.zip(self.restore(packet)).map(|(one, other)| format!("{one} && {other}"))
        };
        let table = if route.table == MAIN_TABLE { "main".to_owned() } else { route.table.to_string() };
        self.suspect(Part::Route, format!("routing table {table}"), route).undone_by(undo)
    }

    /// The command that routes a pod's range to its node, where that is how the node reaches other nodes' pods.
    fn restore(&self, packet: &Packet) -> Option<String> {
        let facts = || self.scene.facts.iter();
        let pod_s = self.scene.inspection.node_of_pod(packet.to.ip()).filter(|it| *it != self.view.node.name)?;
        let via = facts().find(|it| it.name == pod_s)?.internal_ip.filter(|it| it.is_ipv4() == packet.to.is_ipv4())?;
        let is_to_a_node = |it: &&Route| {
            it.table == MAIN_TABLE && facts().any(|node| node.internal_ip.is_some() && node.internal_ip == it.via)
        };
        let model = self.view.peer?.state.routes.iter().filter(is_to_a_node).find(|it| it.to.prefix_len() > 0)?;
        Some(format!("ip route replace {} via {via}", IpNet::new(packet.to.ip(), model.to.prefix_len()).ok()?.trunc()))
    }

    /// A CNI's agent that has stalled would be the better explanation.
    fn missing(&self, packet: &Packet) -> Suspect {
        let whose = match self.scene.inspection.node_of_pod(packet.to.ip()) {
            Some(node) => format!("the pods of {node}"),
            None => packet.to.ip().to_string(),
        };
        let suspect = self.suspect(Part::Route, "routing table main", format!("no route to {whose}"));
        suspect.undone_by(self.restore(packet)).traced(RELEVANT + 6)
    }

    fn of_address(&self, address: IpAddr) -> Option<Suspect> {
        let link = self.view.node.state.link_at(address)?;
        let (own, owner) = (link.addresses.iter().find(|it| it.addr() == address)?, self.scene.owner(address));
        let suspect = self.suspect(Part::Link, format!("link {}", link.name), format!("address {own}"));
        let suspect = suspect.noting(format!("it belongs on {}", owner.filter(|it| *it != self.view.node.name)?));
        Some(suspect.undone_by(command_line(format!("ip address del {own} dev {}", link.name))).traced(TRACED))
    }

    /// One that the link by which the packet came has, or all links have.
    fn of_sysctl(&self, packet: &Packet, name: &str, is_at_fault: impl Fn(&str) -> bool) -> Option<Suspect> {
        let (sysctls, family) = (&self.view.node.state.sysctls, if packet.to.is_ipv4() { "ipv4" } else { "ipv6" });
        let whole = (name == "forwarding" && packet.to.is_ipv4()).then(|| "net/ipv4/ip_forward".to_owned());
        let mut keys = whole
            .into_iter()
            .chain(["all", packet.input.as_deref()?].map(|it| format!("net/{family}/conf/{it}/{name}")));
        let (key, value) = keys.find_map(|key| sysctls.get_key_value(&key).filter(|(_, value)| is_at_fault(value)))?;
        let peer_s = self.view.peer.and_then(|peer| peer.state.sysctls.get(key)).filter(|its| *its != value);
        let (right, name) = (peer_s.map(String::as_str).or((name == "forwarding").then_some("1"))?, sysctl_name(key));
        let suspect =
            Suspect::new(Mechanism::SettingDiffers, "sysctl", self.view.node.name, &name, format!("{name} = {value}"));
        let note = peer_s.and_then(|its| self.view.of_peer(format!("has {its}")));
        Some(suspect.noting(note).undone_by(command(["sysctl", "-w", &format!("{name}={right}")])).traced(TRACED))
    }
}
