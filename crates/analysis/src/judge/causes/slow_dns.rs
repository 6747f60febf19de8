//! Lookups work, but some are lost or most are slow, while other pod traffic is within the limits.

use crate::judge::{case::*, failure::is_degraded};

pub(super) const CAUSE: Declaration = Declaration {
    code: "slow-dns",
    summary: "Some DNS lookups get no answer in time, so pods wait for a retry.",
    fix: "Look for `insert_failed` in `conntrack -S`, for rules on port 53, and at the load on the DNS pods. Check \
          that every nameserver in the pods' resolv.conf answers. NodeLocal DNSCache takes lookups out of \
          connection tracking.",
    fits: |case| case.all_in(Probe::Dns, is_degraded),
};
