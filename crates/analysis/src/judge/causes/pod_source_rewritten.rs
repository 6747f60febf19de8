//! A server sees another address than the calling pod's.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "pod-source-rewritten",
    summary: "Traffic between pods is masqueraded, so servers and policies see a node's address and not the client's.",
    fix: "Leave the pod range out of masquerading: see the CNI's pod range setting, kube-proxy's `clusterCIDR`, \
          and ip-masq-agent's `nonMasqueradeCIDRs`.",
    fits: |case| case.all_in(Probe::SourceAddress, |seen| seen.failed_with(ErrorKind::WrongAnswer)),
};
