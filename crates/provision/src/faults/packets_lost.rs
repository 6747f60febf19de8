//! Drops 5% of forwarded packets.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("packets-lost", |at| Box::pin(at.set_rule("forward", "numgen random mod 100 < 5 drop")));
