//! Traffic fails between two nodes only, and nothing shows at which end. Blames both.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "node-pair-blocked",
    summary: "Pod traffic fails between these nodes only, and nothing shows which of them is at fault.",
    fix: "On each of them, look at the route to the other's pods (`ip route get`), at its neighbour entry, and at \
          rules that name the other.",
    fits: |case| found(case.is_tied, Vec::new()),
};
