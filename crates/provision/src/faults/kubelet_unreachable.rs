//! Drops TCP 10250.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("kubelet-unreachable", |at| Box::pin(at.set_rule("input", "tcp dport 10250 drop")));
