//! A pod with a hostPort runs, and the node's address refuses that port.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "host-port-ignored",
    summary: "A pod's hostPort is not mapped on its node.",
    fix: "Add the portmap plugin, with the capability `portMappings`, to the node's CNI configuration in \
          /etc/cni/net.d, or turn on the CNI's own support for hostPort.",
    fits: |case| case.all_in(Probe::HostPort, |seen| seen.failed_with(ErrorKind::Refused)),
};
