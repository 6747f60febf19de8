//! Every parser of what a node holds is given spoiled input, and must not panic. The seeds are fixed.

use std::collections::HashMap;

use nodeproof_node::{Effect, TcHandle};

use super::{
    files, iptables, kernel, mounts,
    netlink::{Attributes, attribute, nested, number, text},
    nft::{chains, events, expressions},
    processes, redact, routes, traffic_control,
};

const ROUNDS: u64 = 3000;
const EXPRESSIONS: &str = "payload meta ct numgen fib hash byteorder bitwise cmp range lookup immediate nat objref \
                           match target tcp comment CT u32 bpf tbf htb netem pfifo __set0";

/// Attributes that are well formed, so that the parsers get deep into them, with values of any length.
fn attributes(random: &mut fastrand::Rng, depth: u8) -> Vec<u8> {
    let one = |kind| match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => number(kind, random.u32(..24)),
        1 => number(kind, random.choice([0, 1, u32::MAX, u32::MAX - 2, 1 << 31]).unwrap()),
        2 => text(kind, random.choice(Vec::from_iter(EXPRESSIONS.split_whitespace())).unwrap()),
        3 => attribute(
            kind,
            Vec::from_iter((0..random.u8(..48)).map(|_| random.choice([0, 6, 0x45, 0x60, 255]).unwrap())),
        ),
        _ => nested(kind, &[attributes(random, depth - 1)]),
    };
    (1..if depth > 1 { 10 } else { 6 }).map(one).collect::<Vec<_>>().concat()
}

fn spoil(random: &mut fastrand::Rng, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..random.u8(..4) {
        let place = random.usize(..=bytes.len());
        match random.u8(..3) {
            0 => bytes.truncate(place),
            1 => bytes.insert(place, random.choice(*b" \n\"'[]:=-\\\0\xc3\xff").unwrap()),
            _ => bytes.iter_mut().skip(place).take(1).for_each(|byte| *byte = random.u8(..)),
        }
    }
    bytes
}

fn expression(name: &str, data: Vec<u8>) -> Vec<u8> {
    nested(1, &[text(1, name), nested(2, &[data])])
}

#[test]
fn no_netlink_message_makes_a_parser_panic() {
    let (names, mut words) = (HashMap::from([(0, "lo".to_owned())]), 0);
    for seed in 0..ROUNDS {
        let random = &mut fastrand::Rng::with_seed(seed);
        let of_kind = |_| {
            let name = random.choice(Vec::from_iter(EXPRESSIONS.split_whitespace())).unwrap();
            expression(name, attributes(random, 1))
        };
        let rule = nested(4, &Vec::from_iter((0..6).map(of_kind)));
        let (rule, any) = (spoil(random, rule), attributes(random, 2));
        let any = spoil(random, any);
        words += expressions::rule("inet", Attributes(&rule), &mut |_| Some(vec![any.clone()])).text.len();
        chains::chain("netdev", Attributes(&any));
        events::event(&[&[1, 0, 0, 0], &any[..]].concat(), &names, &mut HashMap::new());
        routes::ipsec_policy(&any);
        let with_header = [&[0; 20], &any[..]].concat();
        traffic_control::qdisc(&with_header, random.bool(), &names);
        traffic_control::filter(&with_header, "lo", TcHandle::ROOT, &names);
    }
    assert!(words > 10 * ROUNDS as usize, "the input hardly reaches the parser");
}

#[test]
fn no_text_makes_a_parser_panic_or_moves_a_line_in_redaction() {
    let text = "*nat\n:A DROP [1:2]\n[1:2] -A A -m comment --comment \"é\" -j CT --timeout t\nIp: A\nIp: 1\nffffffffffffffff\n\
                Max open files  1 2 files\n1 2 0:3 / /a\\040b ro - tmpfs x rw\n\"token\": \"é\", key='k' Bearer é http://a:b@c";
    for seed in 0..ROUNDS {
        let text = String::from_utf8_lossy(&spoil(&mut fastrand::Rng::with_seed(seed), text.into())).into_owned();
        let mut reader = iptables::Reader::default();
        text.lines().for_each(|line| drop((reader.read(line), mounts::mount(line))));
        drop((kernel::in_pairs_of_lines(&text), kernel::one_to_a_line(&text), kernel::by_cpu(&text)));
        drop((processes::limits(&text).count(), redact::kubeconfig(&text), files::flags(std::slice::from_ref(&text))));
        if seed % 10 == 0 {
            assert_eq!(redact::text(&text).matches('\n').count(), text.matches('\n').count(), "seed {seed}");
        }
    }
}

#[test]
fn a_rule_is_put_in_nft_s_words_without_nft() {
    let load = |base, offset, length| [number(1, 1), number(2, base), number(3, offset), number(4, length)].concat();
    let equals =
        |value: &[u8]| expression("cmp", [number(1, 1), number(2, 0), nested(3, &[attribute(1, value)])].concat());
    let all = [
        expression("payload", load(1, 12, 2)),
        equals(&[10, 8]),
        expression("meta", [number(1, 1), number(2, 16)].concat()),
        equals(&[6]),
        expression("payload", load(2, 2, 2)),
        equals(&6443_u16.to_be_bytes()),
        expression("immediate", [number(1, 0), nested(2, &[nested(2, &[number(1, 0)])])].concat()),
    ];
    let rule = expressions::rule("inet", Attributes(&nested(4, &all)), &mut |_| None);
    assert_eq!((rule.text.as_str(), rule.effects), ("ip saddr 10.8.0.0/16 tcp dport 6443 drop", vec![Effect::Drop]));
}
