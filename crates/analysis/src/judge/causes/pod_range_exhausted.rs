//! The sandbox's error is about assigning an address.

use crate::judge::case::*;

/// The words of host-local, Calico, Cilium and the AWS VPC plugin.
const PHRASES: [&str; 5] =
    ["no ip addresses available", "assigned 0 out of", "no more free", "range is full", "failed to assign an ip"];

pub(super) const CAUSE: Declaration = Declaration {
    code: "pod-range-exhausted",
    summary: "The node has no pod address left to give.",
    fix: "Enlarge the pod range or add a pool, and release addresses that have leaked: `calicoctl ipam check`, or the \
          files under /var/lib/cni/networks.",
    fits: |case| found(case.pod_refused(ErrorKind::Sandbox, &PHRASES), Vec::new()),
};
