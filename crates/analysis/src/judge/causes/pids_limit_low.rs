//! A container cannot start 512 threads.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "pids-limit-low",
    summary: "Pods may start too few processes and threads for an ordinary server.",
    fix: "Raise `podPidsLimit` in the kubelet's configuration, or the runtime's own limit, or `pids.max` of a \
          cgroup above the pods.",
    fits: |case| case.failed_with(Path::Threads, ErrorKind::Limit),
};
