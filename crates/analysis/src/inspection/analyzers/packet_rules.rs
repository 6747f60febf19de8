//! A packet rule as a suspect: whose it is, whether the peer has it, and how it is removed.

use nodeproof_node::{Backend, Chain, ChainId, Rule};

use crate::inspection::{entries::is_managed, scene::*};

pub(super) struct Met<'a> {
    pub view: &'a View<'a>,
    pub chain: &'a ChainId,
    /// `None` for the chain's policy.
    pub rule: Option<&'a Rule>,
}

impl Met<'_> {
    /// Whether the program that manages its chain has written it.
    pub fn is_managed(&self) -> bool {
        let chain = Chain { id: self.chain.clone(), ..Chain::default() };
        let is_there = self.view.peer.is_some_and(|peer| peer.state.chain(self.chain).is_some());
        self.rule.is_some_and(|rule| is_managed(&chain, rule)) || self.chain.manager().is_some() && !is_there
    }

    pub fn on_peer(&self) -> Peer {
        let node = self.view.node;
        // The state has the words in which the peer's rules are too.
        let stored = |rule: &Rule| node.state.chain(self.chain)?.rules.iter().find(|it| it.handle == rule.handle);
        let text = self.rule.map(|rule| &stored(rule).unwrap_or(rule).text);
        let source = if self.chain.backend == Backend::Legacy { "legacy iptables" } else { "nftables" };
        self.view.on_peer(source, |peer| {
            peer.state.chain(self.chain).is_some_and(|chain| match text {
                Some(text) => {
                    let is_alike = |it: &Rule| it.text == *text || peer.normal(&it.text) == node.normal(text);
                    chain.left_out > 0 || chain.rules.iter().any(is_alike)
                }
                None => chain.hook.as_ref().is_some_and(|hook| hook.drops),
            })
        })
    }

    /// It has an undo if it is no program's, and the healthy peer does not have it.
    pub fn suspect(&self, mechanism: Mechanism) -> Suspect {
        let (chain, peer) = (self.chain, self.on_peer());
        let numbered = if chain.backend == Backend::Legacy { "rule" } else { "handle" };
        let (place, text) = match self.rule {
            Some(rule) => (format!("{chain}, {numbered} {}", rule.handle), rule.text.as_str()),
            None => (chain.to_string(), "policy drop"),
        };
        let note = match chain.manager().filter(|_| self.is_managed()) {
            Some(manager) => Some(format!("{manager} wrote it")),
            None => self.view.compared(peer, if self.rule.is_some() { "rule" } else { "policy" }),
        };
        Suspect::new(mechanism, &Part::FirewallRule.to_string(), self.view.node.name, &place, text)
            .noting(note)
            .undone_by(self.undo().filter(|_| !self.is_managed() && peer != Peer::Has))
            .within(chain)
            .quoting(format!("{place}: "))
    }

    fn undo(&self) -> Option<String> {
        let ChainId { family, table, name, backend } = self.chain;
        let is_in_its_words = self.rule.is_none_or(|rule| rule.text.starts_with(['-', '!']));
        let iptables = self.chain.iptables().filter(|_| is_in_its_words || *backend == Backend::Legacy);
        // nft parses its arguments again, so no quoting keeps a strange name from being read as more.
        let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        match (iptables, self.rule) {
            (Some(iptables), Some(rule)) => command(
                [iptables, "-t", table, "-D", name].map(String::from).into_iter().chain(shlex::split(&rule.text)?),
            ),
            (Some(iptables), None) => command([iptables, "-t", table, "-P", name, "ACCEPT"]),
            _ if !is_plain(table) || !is_plain(name) => None,
            (None, Some(rule)) => Some(format!("nft delete rule {family} {table} {name} handle {}", rule.handle)),
            (None, None) => Some(format!("nft chain {family} {table} {name} '{{ policy accept; }}'")),
        }
    }
}
