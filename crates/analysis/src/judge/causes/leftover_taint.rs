//! The scheduler refuses the pod, and the node has a taint that is not Kubernetes' own.

use nodeproof_model::{CONTROL_PLANE_ROLE, QUARANTINE_TAINT};

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "leftover-taint",
    summary: "A taint keeps ordinary pods off the node.",
    fix: "Find out why the controller that should remove the taint has not, such as the cloud controller manager for \
          `uninitialized`. If none is meant to, remove it with `kubectl taint node NODE KEY-`.",
    fits: |case| {
        // Kubernetes' own taints follow from a condition or a cordon, and are not left over.
        let (expected, facts) = ([QUARANTINE_TAINT, CONTROL_PLANE_ROLE, "node.kubernetes.io/"], case.facts()?);
        let stray = facts.taints.iter().filter(|taint| {
            facts.tolerated.iter().all(|key| !taint.starts_with(&format!("{key}:")))
                && !taint.ends_with(":PreferNoSchedule")
                && expected.iter().all(|key| !taint.starts_with(key))
        });
        let notes: Vec<String> = stray.map(|taint| format!("it has the taint {taint}")).collect();
        found(case.pod_refused(ErrorKind::Unschedulable, &["taint"]) && !notes.is_empty(), notes)
    },
};
