//! Drops TCP 6443 on the forward hook.

use super::target::*;

// By the forward hook, the Service's address has become the API server's.
pub(super) const FAULT: Declaration =
    fault("api-blocked-for-pods", |at| Box::pin(at.set_rule("forward", "tcp dport 6443 drop")));
