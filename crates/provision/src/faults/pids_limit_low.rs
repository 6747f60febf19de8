//! Sets the kubelet's `podPidsLimit` to 32.

use super::target::*;

pub(super) const FAULT: Declaration = fault("pids-limit-low", |at| Box::pin(at.set_in_kubelet("podPidsLimit", "32")))
    .undone_by(|at| Box::pin(at.restore_kubelet()));
