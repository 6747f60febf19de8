//! The node reaches its pods, and they do not reach each other.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "forwarding-blocked",
    summary: "The node reaches its pods, but forwards nothing between them.",
    fix: "Remove the rule or the default policy that drops or rejects on the forward hook (`nft list ruleset`), and \
          check that `net.ipv4.ip_forward` is 1.",
    fits: |case| {
        found(case.cuts(Path::SameNode) && case.node_reaches(Path::NodeToPod)?, case.seen_by_node(&[Path::NodeToPod]))
    },
};
