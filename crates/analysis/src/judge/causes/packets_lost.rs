//! Paths work, but lose more than the limit.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "packets-lost",
    summary: "The node loses packets.",
    fix: "Look at the drop and error counters of `ip -s link`, `tc -s qdisc` and `conntrack -S` on the node, at \
          rules that drop by rate or at random, and at the link itself.",
    fits: |case| {
        let lossy = case.failed.iter().filter(|seen| seen.is_lossy()).count();
        found(case.node.is_some() && 2 * lossy > case.failed.len(), Vec::new())
    },
};
