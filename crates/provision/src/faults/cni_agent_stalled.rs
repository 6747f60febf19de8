//! Pauses Felix.

use super::target::*;

pub(super) const FAULT: Declaration = fault("cni-agent-stalled", |at| Box::pin(at.node.shell(SIGNAL, &["STOP"])))
    .undone_by(|at| Box::pin(at.node.shell(SIGNAL, &["CONT"])))
    .on(Network::Calico);

const SIGNAL: &str = r#"kill "-$1" "$(pgrep -f '^calico-node -felix *$')""#;
