//! Takes the capability `portMappings` from the CNI's portmap plugin.

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("host-port-ignored", |at| Box::pin(at.edit_cni_config(r#"s/"portMappings": *true/"portMappings": false/"#)))
        .undone_by(|at| Box::pin(at.restore(at.cni_config())))
        .on(Network::Known);
