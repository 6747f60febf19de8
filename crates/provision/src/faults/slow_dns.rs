//! Drops a quarter of the pods' DNS queries over UDP.

use super::target::*;

pub(super) const FAULT: Declaration = fault("slow-dns", |at| {
    Box::pin(at.set_rule("forward", format!("iifname != {UPLINKS} udp dport 53 numgen random mod 4 == 0 drop")))
});
