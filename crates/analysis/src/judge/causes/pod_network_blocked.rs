//! Nodes reach each other, and so do pods on the node. Pod traffic between nodes fails at every size.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "pod-network-blocked",
    summary: "Pod traffic does not cross between this node and the others.",
    fix: "Let the pod network's traffic pass between the nodes, in every firewall on the way: UDP 4789 for VXLAN, or \
          the pod ranges themselves on a routed network.",
    fits: |case| {
        let fits = case.cuts(Path::CrossNode) && case.failed.iter().all(|seen| seen.path != Path::SameNode);
        let notes = [case.seen_by_node(&[Path::NodeToNode]), vec!["pods on the node reach each other".to_owned()]];
        found(fits && case.node_reaches(Path::NodeToNode) != Some(false), notes.concat())
    },
};
