//! Drops half of the packets that open a forwarded connection.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("connections-lost", |at| Box::pin(at.set_rule("forward", "ct state new numgen random mod 100 < 50 drop")));
