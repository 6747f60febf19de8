//! How suspects are weighed, on two made-up workers between which UDP fails. `a` is the one that observations would blame.

use nodeproof_analysis::{
    Round, follow,
    inspection::{Inspected, Inspection},
    judge_inspected,
};
use nodeproof_model::{Cause, ErrorKind, Finding, NodeFacts, Observation, Path, Probe, Protocol};
use nodeproof_node::{
    Chain, ChainId, Effect, File, Hop, Link, Lookup, MAIN_TABLE, Packet, PolicyAction, PolicyRule, Role, Route, Rule,
    State, Trace, Verdict,
};

const NODES: [&str; 2] = ["a", "b"];

fn request() -> Packet {
    Packet { from: ([10, 0, 0, 1], 40000).into(), protocol: Packet::UDP, ..Packet::to([10, 0, 1, 1].into()) }
}

#[derive(Default)]
struct Case {
    states: [State; 2],
    traces: [Trace; 2],
}

impl Case {
    /// Gives a node a rule, which the flow meets if it has a verdict.
    fn rule(mut self, node: usize, (table, name): (&str, &str), text: &str, met: Option<Verdict>) -> Case {
        let id = ChainId { family: "ip".into(), table: table.into(), name: name.into(), ..ChainId::default() };
        let effects = vec![if text.contains("dnat") { Effect::Dnat } else { Effect::Drop }];
        let rule = Rule { handle: 4, text: text.into(), comment: None, effects };
        self.traces[node].hops.extend(met.map(|verdict| Hop {
            packet: request(),
            chain: id.clone(),
            rule: Some(rule.clone()),
            verdict,
        }));
        self.states[node].chains.push(Chain { id, rules: vec![rule], ..Chain::default() });
        self
    }

    fn file(mut self, node: usize, role: Role, path: &str, text: &str) -> Case {
        self.states[node].files.push(File { role, path: path.into(), text: text.into() });
        self
    }

    /// Gives a node a table with one route to the pods, and the policy rule that leads there.
    fn route(mut self, node: usize, table: u32, (device, mtu): (&str, Option<u32>)) -> Case {
        let to = "10.0.0.0/16".parse().expect("it is a range");
        let route = Route { to, table, device: Some(device.into()), mtu, ..Route::default() };
        let rule = PolicyRule { priority: table, action: PolicyAction::Lookup(table), ..PolicyRule::default() };
        self.traces[node].lookups.push(Lookup { packet: request(), route: Ok(route.clone()) });
        self.states[node].routes.push(route);
        self.states[node].policy_rules.push(rule);
        self
    }

    fn udp(self) -> Cause {
        self.udp_of(None)
    }

    fn udp_of(self, size: Option<u32>) -> Cause {
        let mut seen = Observation::new(Path::DnsEndpoint, "name", Err(ErrorKind::ReplyTimeout.error("no reply")));
        (seen.source_node, seen.target_node, seen.protocol) = (Some("a".into()), Some("b".into()), Some(Protocol::Udp));
        seen.size = size;
        self.cause(Probe::Dns, seen)
    }

    fn threads(self) -> Cause {
        self.cause(Probe::Limits, Observation::new(Path::Threads, "pids.max", Err(ErrorKind::Limit.error("only 30"))))
    }

    fn cause(self, probe: Probe, seen: Observation) -> Cause {
        let (workers, nodes) = (&NODES.map(String::from), &NODES.map(NodeFacts::named));
        let findings = &[Finding::observed(probe, "a", vec![seen])];
        let round = Round { flags: "", workers, peers: &[], probes: &[probe], nodes, findings };
        let mut following = follow(round);
        assert_eq!(following.nodes, NODES);
        following.flows[0].traces = workers.iter().cloned().zip(self.traces).collect();
        let nodes = workers.iter().cloned().zip(self.states).map(|(name, state)| Inspected { name, state: Ok(state) });
        let inspection = Inspection { nodes: nodes.collect(), flows: following.flows, pods: Vec::new() };
        let [cause] = judge_inspected(round, &inspection).causes.try_into().expect("there is one cause");
        if let Some(wanted) = cause.culprit.as_ref().and_then(|culprit| culprit.evidence.as_ref()) {
            let file = inspection.evidence().into_iter().find(|file| file.title == wanted.title).expect("it is stored");
            assert!(file.text.lines().nth(wanted.line - 1).is_some_and(|line| line.contains(':')));
        }
        cause
    }
}

fn named(cause: &Cause) -> Option<(&str, &str, Option<&str>)> {
    cause.culprit.as_ref().map(|it| (it.node.as_str(), it.text.as_str(), it.undo.as_deref()))
}

#[test]
fn the_node_where_the_packet_dies_is_blamed_and_a_rule_that_it_never_met_is_not() {
    let case = Case::default().rule(0, ("site", "in"), "tcp dport 23 drop", None);
    let cause = case.rule(1, ("site", "out"), "udp dport 53 drop", Some(Verdict::Drop)).udp();
    assert_eq!(named(&cause), Some(("b", "udp dport 53 drop", Some("nft delete rule ip site out handle 4"))));
    assert_eq!(
        (cause.nodes, cause.culprit.unwrap().evidence.unwrap().title),
        (vec!["b".into()], "Packets followed on b".into())
    );
    assert_eq!(named(&Case::default().rule(0, ("site", "in"), "udp dport 23 drop", None).udp()), None);
}

#[test]
fn the_rule_that_sent_a_packet_astray_comes_before_the_one_that_dropped_it_there() {
    let case = Case::default().rule(0, ("site", "out"), "ip daddr 198.18.0.1 drop", Some(Verdict::Drop));
    let cause = case.rule(0, ("vpn", "dns"), "dnat to 198.18.0.1", Some(Verdict::Accept)).udp();
    assert_eq!(named(&cause).unwrap().1, "dnat to 198.18.0.1");
}

#[test]
fn a_reverse_path_filter_leads_to_the_route_that_has_made_it_drop() {
    let calico = |text| Case::default().rule(0, ("raw", "cali-PREROUTING"), text, Some(Verdict::Drop));
    let culprit = |text| calico(text).route(0, 90, ("vpn0", None)).udp().culprit.unwrap().text;
    for filter in ["-m rpfilter --invert -j DROP", "fib saddr . mark . iif oif 0 drop"] {
        assert_eq!(culprit(filter), "10.0.0.0/16 dev vpn0 table 90");
    }
    for other in ["-j DROP", "fib daddr type != local drop", "fib saddr . oif type 1 drop", "fib daddr oif 4 drop"] {
        assert_eq!(culprit(other), other);
    }
}

#[test]
fn an_mtu_is_named_where_it_is_set_and_not_where_it_follows() {
    let culprit = |own: [u32; 3]| {
        let mut case = Case::default();
        for (node, [uplink, tunnel, route]) in [own, [1500, 1450, 1450]].into_iter().enumerate() {
            let link = |name: &str, mtu| Link { name: name.into(), mtu, ..Link::default() };
            let tunnel = Link { kind: Some("vxlan".into()), ..link("overlay", tunnel) };
            case.states[node].links = vec![link("eth0", uplink), tunnel];
            case = case.route(node, MAIN_TABLE, ("overlay", Some(route)));
            let by_uplink = Route { device: Some("eth0".into()), ..Route::default() };
            case.traces[node].lookups.push(Lookup { packet: Packet::to([10, 9, 0, 1].into()), route: Ok(by_uplink) });
        }
        case.udp_of(Some(1422)).culprit.map(|it| format!("{}: {}", it.node, it.place))
    };
    assert_eq!(culprit([1280, 1230, 1230]).unwrap(), "a: link eth0");
    assert_eq!(culprit([1500, 1230, 1230]).unwrap(), "a: link overlay");
    assert_eq!(culprit([1500, 1450, 1230]).unwrap(), "a: routing table main");
}

#[test]
fn no_undo_is_given_for_what_a_healthy_node_has_too_or_a_program_would_write_again() {
    let shared =
        Case::default().rule(0, ("site", "in"), "drop", Some(Verdict::Drop)).rule(1, ("site", "in"), "drop", None);
    assert_eq!(named(&shared.udp()), Some(("a", "drop", None)));
    let managed = Case::default().rule(0, ("filter", "cali-fw-x"), "drop", Some(Verdict::Drop));
    assert_eq!(named(&managed.udp()), Some(("a", "drop", None)));
}

#[test]
fn a_node_s_text_stays_one_word_in_an_undo() {
    let text = r#"-m comment --comment "$(reboot); it's" -j DROP"#;
    let cause = Case::default().rule(0, ("filter", "FORWARD"), text, Some(Verdict::Drop)).udp();
    let undo = named(&cause).unwrap().2.unwrap();
    assert_eq!(undo, r#"iptables-nft -t filter -D FORWARD -m comment --comment '$(reboot); it'\''s' -j DROP"#);
    let cause = Case::default().rule(0, ("x; flush ruleset", "c"), "drop", Some(Verdict::Drop)).udp();
    assert_eq!(named(&cause).unwrap().2, None);
}

#[test]
fn a_setting_is_named_only_if_it_bears_on_the_failure_and_nothing_else_does_as_much() {
    let kubelets =
        |own: &str| Case::default().file(0, Role::Kubelet, "/k", own).file(1, Role::Kubelet, "/k", "maxPods: 9\n");
    let undo = Some("sed -i 2d /k && systemctl restart kubelet");
    assert_eq!(named(&kubelets("maxPods: 8\npodPidsLimit: 32\n").threads()), Some(("a", "podPidsLimit: 32", undo)));
    assert_eq!(named(&kubelets("maxPods: 8\npodPidsLimit: 16384\n").threads()), None);
    assert_eq!(named(&kubelets("podPidsLimit: 32\n").udp()), None);
    let twice = kubelets("podPidsLimit: 32\n").file(0, Role::RuntimeUnit, "/u", "[Service]\nTasksMax=40\n");
    assert_eq!(named(&twice.threads()), None);
}

#[test]
fn what_could_not_be_read_is_said_and_is_no_difference() {
    let mut case = Case::default().file(0, Role::Kubelet, "/k", "podPidsLimit: 32\n");
    for state in &mut case.states {
        state.unread.push(nodeproof_node::Unread { part: "/k".into(), why: "it is too long".into() });
    }
    let cause = case.threads();
    assert!(cause.culprit.is_none() && cause.evidence.contains(&"a: could not read /k: it is too long".to_owned()));
}
