//! Reads chains and their rules.

use std::io;

use nodeproof_node::{Backend, Chain, ChainId, Hook, Rule};

use super::{
    expressions,
    messages::{GET_CHAIN, GET_RULE, GET_SET_ELEMENTS, dump},
};
use crate::node::{
    netlink::{Attributes, c_string, text},
    program,
};

/// Of a set that is written out in a rule.
const MOST_ELEMENTS: usize = 16;
/// The node's own program is not asked for the text of a longer chain.
const MOST_TO_WORD: usize = 5000;

pub fn id(family: &str, table: Option<String>, name: Option<String>) -> Option<ChainId> {
    Some(ChainId { backend: Backend::Nftables, family: family.to_owned(), table: table?, name: name? })
}

/// With no rules.
pub fn all(mut each: impl FnMut(Chain)) -> io::Result<()> {
    dump(GET_CHAIN, "", &[], |family, attributes| chain(family, attributes).into_iter().for_each(&mut each))
}

pub fn chain(family: &str, attributes: Attributes) -> Option<Chain> {
    let hook = attributes.nested(4);
    let hook = hook.number(1).map(|number| {
        let names: &[&str] = match family {
            "netdev" => &["ingress", "egress"],
            "arp" => &["input", "output"],
            _ => &["prerouting", "input", "forward", "output", "postrouting", "ingress"],
        };
        let mut devices: Vec<String> =
            hook.nested(4).all().map(|(_, name)| c_string(name)).chain(hook.text(3)).collect();
        devices.dedup();
        Hook {
            name: names.get(number as usize).unwrap_or(&"unknown").to_string(),
            priority: hook.number(2).unwrap_or(0).cast_signed(),
            is_nat: attributes.text(7).as_deref() == Some("nat"),
            drops: attributes.number(5) == Some(0),
            devices,
        }
    });
    Some(Chain { id: id(family, attributes.text(1), attributes.text(3))?, hook, ..Chain::default() })
}

/// Passes every rule, of one chain or of all, to `each`, which reads those that it wants.
pub fn rules(of: Option<&ChainId>, mut each: impl FnMut(ChainId, &mut dyn FnMut() -> Rule)) -> io::Result<()> {
    let filter = Vec::from_iter(of.into_iter().flat_map(|id| [text(1, &id.table), text(2, &id.name)]));
    dump(GET_RULE, of.map_or("", |id| &id.family), &filter, |family, attributes| {
        if let Some(id) = id(family, attributes.text(1), attributes.text(2)) {
            let table = id.table.clone();
            each(id, &mut || expressions::rule(family, attributes, &mut |set| elements(family, &table, set)));
        }
    })
}

/// Nothing for a set of intervals, or a long one.
fn elements(family: &str, table: &str, set: &str) -> Option<Vec<Vec<u8>>> {
    let (mut keys, mut is_plain) = (Vec::new(), true);
    let read = |_, attributes: Attributes| {
        for element in attributes.nested(3).list() {
            is_plain &= element.number(3).unwrap_or(0) == 0 && keys.len() < MOST_ELEMENTS;
            keys.extend(element.nested(1).bytes(1).filter(|_| is_plain).map(<[u8]>::to_vec));
        }
    };
    dump(GET_SET_ELEMENTS, family, &[text(1, table), text(2, set)], read).ok()?;
    keys.sort();
    is_plain.then_some(keys)
}

/// Gives a whole chain's rules the text that the node's own iptables or nft has for them, if it has either.
pub fn reword(id: &ChainId, rules: &mut [Rule]) {
    if rules.is_empty() || rules.len() > MOST_TO_WORD {
        return;
    }
    let (mut lines, start) = (Vec::new(), format!("-A {} ", id.name));
    let listed = id.iptables().map(|iptables| {
        program::run(iptables, &["-t", &id.table, "-S", &id.name], |line| {
            lines.extend(line.strip_prefix(&start).map(str::to_owned));
        })
    });
    if listed.is_some_and(|listed| listed.is_ok()) && lines.len() == rules.len() {
        return rules.iter_mut().zip(lines).for_each(|(rule, text)| rule.text = text);
    }
    // nft joins its arguments and parses them, so a name could be made to say more.
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    if is_plain(&id.table) && is_plain(&id.name) {
        let _ = program::run(
            "nft",
            &["--handle", "--stateless", "list", "chain", &id.family, &id.table, &id.name],
            |line| {
                let handled = line.trim().rsplit_once(" # handle ").filter(|(text, _)| !text.ends_with('{'));
                let Some((text, Ok(handle))) = handled.map(|(text, handle)| (text, handle.parse::<u64>())) else {
                    return;
                };
                rules.iter_mut().filter(|rule| rule.handle == handle).for_each(|rule| rule.text = text.to_owned());
            },
        );
    }
}
