//! The scheduler refuses the pod, and the node has a taint that is not Kubernetes' own.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "leftover-taint",
    summary: "A taint keeps ordinary pods off the node.",
    fix: "Find out why the controller that should remove the taint has not, such as the cloud controller manager for \
          `uninitialized`. If none is meant to, remove it with `kubectl taint node NODE KEY-`.",
    fits: |case| {
        let notes: Vec<String> =
            case.facts()?.stray_taints().map(|taint| format!("it has the taint {taint}")).collect();
        found(case.pod_refused(ErrorKind::Unschedulable, &["taint"]) && !notes.is_empty(), notes)
    },
};
