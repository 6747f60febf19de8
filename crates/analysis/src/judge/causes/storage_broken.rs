//! The claim does not bind, or the write or the read fails.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "storage-broken",
    summary: "A pod on this node cannot use a new claim of the default StorageClass.",
    fix: "If the claim does not bind, read its events and the provisioner's log. If the write fails, check the space \
          and the permissions of the volume's directory on the node.",
    fits: |case| {
        // A pod that does not start, with its claim bound, may have any reason for that.
        found(case.layer == Probe::Storage && case.failed.iter().any(|seen| seen.path != Path::PodStart), Vec::new())
    },
};
