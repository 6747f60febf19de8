//! A stored config holds a retired address. A worker is blamed if the config is its own.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "endpoint-pinned-to-ip",
    summary: "Stored clients dial the API server at an address that the control plane has given up.",
    fix: "Set `controlPlaneEndpoint` to a name that follows the control plane; loopback cannot serve separate workers. \
          To repair the cluster, put that name in each config that the evidence lists, and restart kube-proxy.",
    fits: |case| case.failed_with(Path::StoredConfig, ErrorKind::RetiredAddress),
};
