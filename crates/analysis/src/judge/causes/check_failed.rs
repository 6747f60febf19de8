//! One of [your own checks](checks.md) fails, and no lower layer explains it. Blames no node if its target fails from
//! all.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "check-failed",
    summary: "A check of your own fails, though the probes beneath it pass.",
    fix: "Look at the check's target, and at the policies and firewalls on the way to it. If it is a pod, its \
          events and the end of its log are in the evidence.",
    fits: |case| found(matches!(case.layer, Probe::Named(_)), Vec::new()),
};
