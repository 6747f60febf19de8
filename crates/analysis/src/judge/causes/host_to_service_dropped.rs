//! Pods reach Services, and the node itself does not.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "host-to-service-dropped",
    summary: "The node itself, and so any hostNetwork pod on it, cannot reach Services that pods reach.",
    fix: "Look at the node's output hook, at its route to the Service range, and at checksum offload on the tunnel \
          (`ethtool -K DEVICE tx-checksum-ip-generic off`).",
    fits: |case| {
        case.all_in(Probe::HostNetwork, |seen| {
            seen.was_lost() && matches!(seen.path, Path::HostToService | Path::HostToDns)
        })
    },
};
