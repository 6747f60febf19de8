//! The packet rules of both backends, bounded so that those which no known program manages are kept first.

use std::{collections::BTreeMap, io};

use nodeproof_node::{Backend, Chain, ChainId, Rule, Unread};

use super::{
    iptables::{self, Line},
    nft::{chains, tracing::TABLE_PREFIX},
};

/// Of the chains that a known program manages, and as many again of the others.
const MOST: usize = 4000;
/// The node's own program is asked for the text of so many chains.
const MOST_TO_REWORD: usize = 60;

#[derive(Default)]
struct Kept {
    chains: BTreeMap<ChainId, Chain>,
    /// Of chains and of rules, by whether they are managed.
    counts: [[usize; 2]; 2],
    left_out: usize,
}

impl Kept {
    fn has_room(&mut self, what: usize, id: &ChainId) -> bool {
        let count = &mut self.counts[what][usize::from(id.manager().is_some())];
        *count += 1;
        *count <= MOST
    }

    fn chain(&mut self, chain: Chain) {
        if !chain.id.table.starts_with(TABLE_PREFIX) && (chain.hook.is_some() || self.has_room(0, &chain.id)) {
            self.chains.insert(chain.id.clone(), chain);
        }
    }

    fn rule(&mut self, id: &ChainId, read: impl FnOnce() -> Option<Rule>) {
        let has_room = self.has_room(1, id);
        match self.chains.get_mut(id) {
            Some(chain) if has_room => chain.rules.extend(read()),
            Some(chain) => chain.left_out += 1,
            None => {}
        }
        self.left_out += usize::from(!has_room);
    }
}

pub fn read(unread: &mut Vec<Unread>) -> Vec<Chain> {
    let mut kept = Kept::default();
    let of_nftables = chains::all(|chain| kept.chain(chain))
        .and_then(|()| chains::rules(None, |id, read| kept.rule(&id, || Some(read()))));
    let of_legacy = iptables::legacy(|line| match line {
        Line::Chain(chain, _) => kept.chain(chain),
        Line::Rule(counted) => kept.rule(&counted.chain, || counted.rule),
    });
    let cut = (kept.left_out > 0).then(|| io::Error::other(format!("{} more were left out", kept.left_out)));
    let missing = [("nftables", of_nftables.err()), ("legacy iptables", of_legacy.err()), ("rules", cut)];
    unread.extend(
        missing.into_iter().filter_map(|(part, why)| Some(Unread { part: part.into(), why: why?.to_string() })),
    );

    let mut all: Vec<Chain> = kept.chains.into_values().collect();
    let is_to_word = |it: &&mut Chain| {
        it.id.backend == Backend::Nftables && it.id.manager().is_none() && it.left_out == 0 && !it.rules.is_empty()
    };
    all.iter_mut().filter(is_to_word).take(MOST_TO_REWORD).for_each(|it| chains::reword(&it.id, &mut it.rules));
    all
}
