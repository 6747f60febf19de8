//! Other pods reach a pod, and its kubelet's HTTP probe does not.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "kubelet-probes-blocked",
    summary: "The kubelet cannot reach pods on its own node, so those with HTTP or TCP probes never turn Ready.",
    fix: "Let the node's own traffic reach its pods: look at its output hook, its route to the pod, and policies \
          that the CNI applies to the host.",
    fits: |case| case.all_in(Probe::Readiness, Observation::was_lost),
};
