//! Rejects on the forward hook.

use super::target::*;

pub(super) const FAULT: Declaration = fault("forwarding-blocked", |at| Box::pin(at.set_rule("forward", "reject")));
