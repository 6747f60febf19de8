//! A rule's effects, and its text for a node that has no nft. What has no words here is given by the name of its kind.

use std::collections::HashMap;

use nodeproof_node::{Effect, Rule};

use super::values::{Kind, Loaded};
use crate::node::{
    iptables,
    netlink::{Attributes, c_string, field},
};

/// Gives the elements of one of the table's sets, if it has few.
pub type Elements<'a> = &'a mut dyn FnMut(&str) -> Option<Vec<Vec<u8>>>;

#[derive(Default)]
struct Reading {
    registers: HashMap<u32, Loaded>,
    constants: HashMap<u32, Vec<u8>>,
    protocol: Option<String>,
    words: Vec<String>,
    rule: Rule,
}

pub fn rule(family: &str, attributes: Attributes, elements: Elements) -> Rule {
    let mut reading = Reading::default();
    reading.rule.handle = attributes.long(3).unwrap_or(0);
    // The user's data is types, lengths and values, and nft and iptables both put the comment first.
    reading.rule.comment = attributes.bytes(7).and_then(|data| Some(c_string(data.strip_prefix(&[0])?.get(1..)?)));
    for expression in attributes.nested(4).list() {
        reading.read(family, &expression.text(1).unwrap_or_default(), expression.nested(2), elements);
    }
    let Reading { mut words, rule, protocol, .. } = reading;
    if let Some(protocol) = protocol.filter(|it| words.iter().any(|word| word.starts_with(&format!("{it} ")))) {
        words.retain(|word| *word != format!("meta l4proto {protocol}"));
    }
    words.extend(rule.comment.iter().map(|comment| format!("comment {comment:?}")));
    Rule { text: words.join(" "), ..rule }
}

impl Reading {
    fn load(&mut self, register: Option<u32>, loaded: Loaded) {
        self.constants.remove(&register.unwrap_or(0));
        self.registers.insert(register.unwrap_or(0), loaded);
    }

    fn loaded(&self, register: Option<u32>) -> Loaded {
        self.registers.get(&register.unwrap_or(0)).cloned().unwrap_or_default()
    }

    /// What a register holds, as a value of `kind`.
    fn value(&self, register: Option<u32>, kind: Kind) -> Option<String> {
        let constant = self.constants.get(&register?).map(|bytes| Loaded::named("", kind).value(bytes));
        constant.or_else(|| Some(self.loaded(register).name))
    }

    fn says(&mut self, words: impl Into<String>, effect: Option<Effect>) {
        self.words.push(words.into());
        self.rule.effects.extend(effect);
    }

    /// Of an expression that either loads a field into the register in attribute 1, or sets it from another.
    fn loads_or_sets(&mut self, data: Attributes, source: u16, field: Loaded, effect: Option<Effect>) {
        match self.value(data.number(source), field.kind) {
            Some(value) => self.says(format!("{} set {value}", field.name), effect),
            None => self.load(data.number(1), field),
        }
    }

    fn read(&mut self, family: &str, name: &str, data: Attributes, elements: Elements) {
        let bytes = |kind| data.nested(kind).bytes(1).unwrap_or_default();
        match name {
            "payload" => {
                let field = Loaded::of_payload(data, family, self.protocol.as_deref().unwrap_or("th"));
                let effect = (field.name != "ip dscp").then_some(Effect::Mangle);
                self.loads_or_sets(data, 5, field, effect);
            }
            "meta" => {
                let key = data.number(2).unwrap_or(0);
                let effect = [(3, Effect::Mark), (19, Effect::Mangle)].into_iter().find(|(its, _)| *its == key);
                self.loads_or_sets(data, 3, Loaded::of_meta(key), effect.map(|(_, effect)| effect));
            }
            "ct" => {
                let effect = if data.number(2) == Some(17) { Effect::Untrack } else { Effect::Mark };
                self.loads_or_sets(data, 4, Loaded::of_conntrack(data), Some(effect));
            }
            "numgen" => {
                let order = if data.number(3) == Some(1) { "random" } else { "inc" };
                let name = format!("numgen {order} mod {}", data.number(2).unwrap_or(0));
                self.load(data.number(1), Loaded::named(name, Kind::Native));
            }
            "fib" => self.load(data.number(1), Loaded::of_fib(data)),
            "rt" | "exthdr" if data.number(1).is_some() => self.load(data.number(1), Loaded::named(name, Kind::Native)),
            "hash" => self.load(data.number(2), Loaded::named("jhash", Kind::Native)),
            "byteorder" => self.load(data.number(2), Loaded { kind: Kind::Number, ..self.loaded(data.number(1)) }),
            "bitwise" => {
                self.load(data.number(2), Loaded { mask: Some(bytes(4).to_vec()), ..self.loaded(data.number(1)) })
            }
            "cmp" => self.compare(self.loaded(data.number(1)), data.number(2).unwrap_or(0), bytes(3)),
            "range" => {
                let (it, not) = (self.loaded(data.number(1)), if data.number(2) == Some(1) { "!= " } else { "" });
                self.says(format!("{} {not}{}-{}", it.name, it.value(bytes(3)), it.value(bytes(4))), None);
            }
            "lookup" => {
                let (it, set) = (self.loaded(data.number(2)), data.text(1).unwrap_or_default());
                let listed = set.starts_with("__set").then(|| elements(&set)).flatten().map(|all| {
                    format!("{{ {} }}", Vec::from_iter(all.iter().map(|element| it.value(element))).join(", "))
                });
                let how = match (data.number(3), data.number(5)) {
                    (Some(0), _) => "vmap ",
                    (Some(_), _) => "map ",
                    (_, Some(1)) => "!= ",
                    _ => "",
                };
                self.says(format!("{} {how}{}", it.name, listed.unwrap_or(format!("@{set}"))), None);
            }
            "immediate" if data.number(1) == Some(0) => self.decide(data.nested(2).nested(2)),
            "immediate" => drop(self.constants.insert(data.number(1).unwrap_or(0), bytes(2).to_vec())),
            "nat" => {
                let (verb, effect) =
                    if data.number(1) == Some(0) { ("snat", Effect::Snat) } else { ("dnat", Effect::Dnat) };
                let port = self.value(data.number(5), Kind::Number).map(|port| format!(":{port}"));
                let address = self.value(data.number(3), Kind::Address).unwrap_or_default();
                self.says(format!("{verb} to {address}{}", port.unwrap_or_default()), Some(effect));
            }
            "masq" => self.says("masquerade", Some(Effect::Snat)),
            "redir" => self.says("redirect", Some(Effect::Dnat)),
            "reject" => self.says(name, Some(Effect::Drop)),
            "notrack" => self.says(name, Some(Effect::Untrack)),
            "queue" | "fwd" | "tproxy" | "synproxy" => self.says(name, Some(Effect::Divert)),
            "objref" if data.number(1) == Some(7) => {
                self.says(format!("ct timeout set {:?}", data.text(2).unwrap_or_default()), Some(Effect::Timeout))
            }
            "match" | "target" => self.extension(name, &data.text(1).unwrap_or_default(), data.bytes(3)),
            _ => self.says(name, None),
        }
    }

    fn compare(&mut self, it: Loaded, operator: u32, bytes: &[u8]) {
        let sign = ["", "!= ", "< ", "<= ", "> ", ">= "].get(operator as usize).unwrap_or(&"");
        let words = match (it.kind, &it.mask) {
            (Kind::State, Some(mask)) => format!("{}{}", if operator == 0 { "! " } else { "" }, it.value(mask)),
            (Kind::Number | Kind::Native, Some(mask)) => format!("& {} {sign}{}", it.value(mask), it.value(bytes)),
            _ => format!("{sign}{}", it.value(bytes)),
        };
        if it.kind == Kind::Protocol && operator == 0 {
            self.protocol = Some(words.clone());
        }
        self.says(format!("{} {words}", it.name), None);
    }

    fn decide(&mut self, verdict: Attributes) {
        let chain = verdict.text(2).unwrap_or_default();
        match verdict.number(1).map(u32::cast_signed) {
            Some(0) => self.says("drop", Some(Effect::Drop)),
            Some(1) => self.says("accept", Some(Effect::Accept)),
            Some(-3) => self.says(format!("jump {chain}"), None),
            Some(-4) => self.says(format!("goto {chain}"), None),
            Some(-5) => self.says("return", Some(Effect::Accept)),
            _ => self.says("continue", None),
        }
    }

    /// One of iptables' matches or targets, whose options are a structure of its own.
    fn extension(&mut self, kind: &str, name: &str, options: Option<&[u8]>) {
        let options = options.unwrap_or_default();
        let ports = |offset| Some([field(options, offset)?, field(options, offset + 2)?].map(u16::from_ne_bytes));
        match name {
            "comment" => self.rule.comment = Some(c_string(options)),
            "tcp" | "udp" => {
                for (which, range) in [("sport", ports(0)), ("dport", ports(4))] {
                    match range {
                        Some([low, high]) if low == high => self.says(format!("{name} {which} {low}"), None),
                        Some([0, u16::MAX]) | None => {}
                        Some([low, high]) => self.says(format!("{name} {which} {low}-{high}"), None),
                    }
                }
            }
            // The name of a CT target's timeout policy follows that of its helper.
            _ => self.says(
                format!("xt {kind} {name:?}"),
                iptables::effect(name, options.get(28).is_some_and(|first| *first != 0)).filter(|_| kind == "target"),
            ),
        }
    }
}
