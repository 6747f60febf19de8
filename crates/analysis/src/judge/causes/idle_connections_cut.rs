//! Under `--soak`, a silent connection is cut while one in use lasts.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "idle-connections-cut",
    summary: "Connections that are silent for a while are cut.",
    fix: "Raise the timeout for established connections in conntrack (`nf_conntrack_tcp_timeout_established`), \
          IPVS or the firewall on the way, or have clients send keepalives.",
    fits: |case| case.all_in(Probe::Soak, |seen| seen.path == Path::IdleConnection),
};
