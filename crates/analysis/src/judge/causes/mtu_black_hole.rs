//! Small payloads pass, and full-size ones vanish.

use crate::judge::{case::*, failure::was_too_large};

pub(super) const CAUSE: Declaration = Declaration {
    code: "mtu-black-hole",
    summary: "Small packets pass, and full-size ones vanish.",
    fix: "Lower the pods' MTU to the path's, less the overlay's header (50 bytes for VXLAN; `veth_mtu` in Calico's \
          ConfigMap), or raise the path's. Then recreate the pods.",
    fits: |case| {
        let fits = case.loses_pod_traffic() && case.failed.iter().all(|seen| was_too_large(seen));
        found(fits, vec!["small payloads pass between the same pods".to_owned()])
    },
};
