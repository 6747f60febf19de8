//! Rules in iptables' words: those of the legacy tables, which only the node's own `iptables-legacy-save` can read.

use std::{fs, io};

use nodeproof_node::{Backend, Chain, ChainId, Counted, Effect, Hook, Rule};

use super::program;

/// What a target does, by its name.
pub fn effect(target: &str, is_about_timeouts: bool) -> Option<Effect> {
    Some(match target {
        "DROP" | "REJECT" | "TARPIT" => Effect::Drop,
        "ACCEPT" | "RETURN" => Effect::Accept,
        "NFQUEUE" | "QUEUE" | "TPROXY" | "SYNPROXY" => Effect::Divert,
        "DNAT" | "REDIRECT" | "NETMAP" => Effect::Dnat,
        "SNAT" | "MASQUERADE" => Effect::Snat,
        "TTL" | "HL" => Effect::Mangle,
        "CT" if is_about_timeouts => Effect::Timeout,
        "CT" | "NOTRACK" => Effect::Untrack,
        "MARK" | "CONNMARK" | "HMARK" => Effect::Mark,
        _ => return None,
    })
}

/// A line of `iptables-save -c`.
pub enum Line {
    /// With the count of its policy.
    Chain(Chain, u64),
    Rule(Counted),
}

/// Reads what `iptables-save -c` prints.
#[derive(Default)]
pub struct Reader {
    family: String,
    table: String,
    /// The chain of the last rule, and that rule's number.
    last: (String, u64),
}

impl Reader {
    pub fn read(&mut self, line: &str) -> Option<Line> {
        let count = |counters: &str| counters.strip_prefix('[')?.split(':').next()?.parse().ok();
        let (backend, family, table) = (Backend::Legacy, self.family.clone(), self.table.clone());
        let id = |name: &str| ChainId { backend, family, table, name: name.to_owned() };
        if let Some(table) = line.strip_prefix('*') {
            (self.table, self.last) = (table.to_owned(), Default::default());
            return None;
        }
        if let Some(declared) = line.strip_prefix(':') {
            let [name, policy, counters] = Vec::from_iter(declared.split(' '))[..] else { return None };
            let hook = Hook { name: name.to_lowercase(), drops: policy == "DROP", ..Hook::default() };
            let hook = (policy != "-").then_some(Hook { is_nat: self.table == "nat", ..hook });
            return Some(Line::Chain(Chain { id: id(name), hook, ..Chain::default() }, count(counters)?));
        }
        let (counters, rest) = line.split_once(" -A ")?;
        let (name, text) = rest.split_once(' ').unwrap_or((rest, ""));
        self.last = (name.to_owned(), if self.last.0 == name { self.last.1 + 1 } else { 1 });
        let words = shlex::split(text).unwrap_or_default();
        let after = |flag: &str| words.iter().rposition(|word| word == flag).and_then(|place| words.get(place + 1));
        let effects = after("-j").and_then(|target| effect(target, after("--timeout").is_some())).into_iter().collect();
        let rule = Rule { handle: self.last.1, text: text.to_owned(), comment: after("--comment").cloned(), effects };
        Some(Line::Rule(Counted { chain: id(name), rule: Some(rule), packets: count(counters)? }))
    }
}

/// Does nothing on a node that has no legacy table, where the program would load modules.
pub fn legacy(mut each: impl FnMut(Line)) -> io::Result<()> {
    for family in ["ip", "ip6"] {
        if fs::read(format!("/proc/net/{family}_tables_names")).is_ok_and(|names| !names.is_empty()) {
            let mut reader = Reader { family: family.to_owned(), ..Reader::default() };
            let mut save = |program: String| {
                program::run(&program, &["-c"], |line| reader.read(line).into_iter().for_each(&mut each))
            };
            match save(format!("{family}tables-legacy-save")) {
                // Before 1.8 there was no other kind.
                Err(error) if error.kind() == io::ErrorKind::NotFound && is_before_nft() => {
                    save(format!("{family}tables-save"))
                }
                saved => saved,
            }?;
        }
    }
    Ok(())
}

fn is_before_nft() -> bool {
    let mut version = String::new();
    program::run("iptables", &["--version"], |line| version += line).is_ok() && !version.contains("nf_tables")
}

/// The counters of the legacy rules that have an effect, and of the policies that drop.
pub fn counters() -> io::Result<Vec<Counted>> {
    let mut all = Vec::new();
    legacy(|line| match line {
        Line::Chain(Chain { id, hook: Some(hook), .. }, packets @ 1..) if hook.drops => {
            all.push(Counted { chain: id, rule: None, packets })
        }
        Line::Rule(it) if it.packets > 0 && it.rule.iter().any(|rule| !rule.effects.is_empty()) => all.push(it),
        _ => {}
    })?;
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_has_its_number_its_count_and_its_effect_whatever_its_comment_says() {
        let saved = "# made\n*raw\n:PREROUTING DROP [7:9]\n:mine - [0:0]\n[1:2] -A mine -j LOG\n\
                     [3:4] -A mine -m comment --comment \"no -j ACCEPT\" -j DROP\nCOMMIT";
        let mut reader = Reader::default();
        let lines: Vec<Line> = saved.lines().filter_map(|line| reader.read(line)).collect();
        let [Line::Chain(base, 7), Line::Chain(own, 0), _, Line::Rule(counted)] = &lines[..] else { panic!() };
        assert!(base.hook.as_ref().unwrap().drops && own.hook.is_none());
        let rule = counted.rule.as_ref().unwrap();
        assert_eq!((rule.handle, counted.packets, &rule.effects[..]), (2, 3, &[Effect::Drop][..]));
        assert_eq!((counted.chain.table.as_str(), rule.comment.as_deref()), ("raw", Some("no -j ACCEPT")));
    }
}
