//! Drops outbound TCP 6443.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("api-unreachable", |at| Box::pin(at.set_rule("output", "tcp dport 6443 drop"))).before(Moment::Join);
