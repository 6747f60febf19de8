//! The kubelet's server answers from the worker, and the `kubernetes` Service's endpoint does not. With Calico, the
//! node stays NotReady or its new pods hang. Blames the control plane, unless other workers do reach it. See [the split
//! topology](split.md).

use crate::judge::{case::*, failure::NEEDS_API};

pub(super) const CAUSE: Declaration = Declaration {
    code: "api-endpoint-unroutable",
    summary: "Workers reach the API server at the address that they joined by, but not at the one that it advertises.",
    fix: "The `kubernetes` Service leads to the advertised address, so route that address from the workers, without \
          NAT, or correct `--advertise-address`. Do not advertise a NodePort of that same Service: it would loop.",
    fits: |case| {
        let mut facts = case.felt_by.iter().filter_map(|node| case.round.facts(node));
        let facts = facts.find(|facts| facts.misses_api_endpoint()).filter(|_| NEEDS_API.contains(&case.layer))?;
        let seen = facts.seen(Path::NodeToApiServer).chain(facts.seen(Path::NodeToApiEndpoint));
        let notes = seen.map(|seen| case.node.map_or(format!("{}: {seen}", facts.name), |_| seen.to_string()));
        Some(Match { notes: notes.collect(), is_control_plane_s: true })
    },
};
