//! A forbidden connection still works at the deadline.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "policy-not-enforced",
    summary: "A connection that a NetworkPolicy forbids still works.",
    fix: "Look for a policy that takes precedence, such as a GlobalNetworkPolicy of a lower order, and for errors in \
          the log of the CNI's agent.",
    fits: |case| found(case.failed.iter().any(|seen| seen.failed_with(ErrorKind::NotDenied)), Vec::new()),
};
