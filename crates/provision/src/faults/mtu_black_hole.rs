//! Drops forwarded packets over 1300 bytes.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("mtu-black-hole", |at| Box::pin(at.set_rule("forward", "meta length > 1300 drop")));
