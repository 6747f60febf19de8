//! Names a mock proxy that answers 403, with an empty `NO_PROXY`.

use super::target::*;
use crate::docker::agent::PATH_IN_NODE;

pub(super) const FAULT: Declaration =
    fault("proxy-intercepts", |at| Box::pin(at.node.shell(SCRIPT, &[PATH_IN_NODE]))).before(Moment::Join);

const SCRIPT: &str = r#"systemd-run --quiet --unit mock-proxy "$1" refuse 127.0.0.1:3128
    printf 'HTTPS_PROXY=http://ci:made-up-password@127.0.0.1:3128\nNO_PROXY=\n' >>/etc/environment"#;
