//! Under `--soak`, a changed ConfigMap or a new token does not arrive.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "volume-updates-stall",
    summary: "Running pods keep stale ConfigMaps, Secrets or tokens.",
    fix: "Look at the kubelet's `syncFrequency` and `configMapAndSecretChangeDetectionStrategy`, and in its \
          journal for failures to refresh volumes.",
    fits: |case| case.all_in(Probe::VolumeUpdates, |seen| seen.failed_with(ErrorKind::Stale)),
};
