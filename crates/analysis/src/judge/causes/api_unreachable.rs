//! The API server's port answers inside the control plane, and not from the worker.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "api-unreachable",
    summary: "The node cannot connect to the API server, which is up.",
    fix: "Let TCP 6443 pass from the node to the control plane, and check that the control plane's name resolves to an \
          address that the node has a route to.",
    fits: |case| {
        let control_plane = case.round.nodes.iter().find(|facts| facts.control_plane)?;
        let mut notes = case.seen_by_node(&[Path::NodeToApiServer]);
        notes.push(format!("the same address answers inside {}", control_plane.name));
        let is_cut_off = case.layer == Probe::NodeReady && !case.node_reaches(Path::NodeToApiServer)?;
        found(is_cut_off && control_plane.works(Path::NodeToApiServer)?, notes)
    },
};
