//! New sandboxes fail with a CNI error.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "cni-broken",
    summary: "The CNI plugin fails to set up new pods.",
    fix: "Restart the CNI's pod on the node, which installs the plugin and its credentials again. Check that \
          /opt/cni/bin has every plugin that /etc/cni/net.d names.",
    fits: |case| found(case.pod_refused(ErrorKind::Sandbox, &["setup network", "set up pod", "cni"]), Vec::new()),
};
