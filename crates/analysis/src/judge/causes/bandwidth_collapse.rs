//! Transfers work, at less than the limit.

use crate::judge::{case::*, failure::is_degraded};

pub(super) const CAUSE: Declaration = Declaration {
    code: "bandwidth-collapse",
    summary: "Data moves between this node and others at less than the limit.",
    fix: "Look at `tc -s qdisc` on the node, and at the offloads of its tunnel and its link (`ethtool -k`). If the \
          link is meant to be this slow, set `limits.throughput`.",
    fits: |case| case.all_in(Probe::Throughput, is_degraded),
};
