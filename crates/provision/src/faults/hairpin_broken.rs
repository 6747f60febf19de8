//! Drops forwarded packets that a Service has sent back to their sender.

use super::target::*;

pub(super) const FAULT: Declaration = fault("hairpin-broken", |at| Box::pin(at.set_chains(CHAINS)));

/// nft cannot compare two fields of a packet, but it can look both up in a set of equal pairs.
const CHAINS: &str = "set twice { type ipv4_addr . ipv4_addr; flags dynamic, timeout; timeout 1m; size 4096; }
    chain faulty {
        type filter hook forward priority -10;
        ct status dnat update @twice { ip saddr . ip saddr }
        ip saddr . ip daddr @twice drop
    }";
