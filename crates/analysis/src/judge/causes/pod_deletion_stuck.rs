//! A deleted pod is still Terminating at the deadline.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "pod-deletion-stuck",
    summary: "Pods start on the node, but stay Terminating, so rollouts and drains hang.",
    fix: "Read the pod's FailedKillPod event. Most often a CNI plugin fails its DEL, a volume does not unmount, or \
          the runtime hangs.",
    fits: |case| case.all_in(Probe::Deletion, |seen| seen.path == Path::PodStop),
};
