//! Which versions of Kubernetes a plan may have.

use nodeproof_model::Version;

use crate::Invalid;

/// Workers join with kubeadm's `v1beta4` configuration, which begins here.
const OLDEST_MINOR: u16 = 31;
pub(crate) const MOST_MINORS_BEHIND: u16 = 3;

pub(crate) fn supported(version: Version) -> Result<Version, Invalid> {
    if version.minor < OLDEST_MINOR {
        return Err(Invalid(format!("Kubernetes {version} is too old; the oldest supported is 1.{OLDEST_MINOR}")));
    }
    Ok(version)
}
