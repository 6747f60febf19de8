//! Paths work, but lose more than the limit, and TCP only as it connects.

use nodeproof_model::Protocol;

use crate::judge::{case::*, failure::is_large};

pub(super) const CAUSE: Declaration = Declaration {
    code: "connections-lost",
    summary: "Some new connections get no answer at first. Those that are open lose nothing.",
    fix: "Look at `conntrack -S` for a full table or failed inserts, and for a rule that limits the rate of new \
          connections.",
    fits: |case| {
        // Only in a small exchange does a loss after the handshake show.
        let small = || case.failed.iter().filter(|seen| seen.protocol == Some(Protocol::Tcp) && !is_large(seen));
        let at_handshake = small().filter(|seen| seen.failed_with(ErrorKind::ConnectionLoss)).count();
        let is_lossy = case.failed.iter().all(|seen| seen.is_lossy() || seen.was_lost());
        found(is_lossy && 4 * at_handshake > 3 * small().count(), Vec::new())
    },
};
