//! Sets the kubelet's `syncFrequency` to 24h. It shows under `--soak`.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("volume-updates-stall", |at| Box::pin(at.set_in_kubelet("syncFrequency", "24h")))
        .undone_by(|at| Box::pin(at.restore_kubelet()));
