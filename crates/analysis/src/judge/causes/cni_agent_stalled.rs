//! A new pod gets an address, and not even its node reaches it.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "cni-agent-stalled",
    summary: "New pods get an address, but nothing reaches them, not even their own node.",
    fix: "The CNI's agent has stopped programming new pods. Read its log, and restart its pod on the node.",
    fits: |case| {
        let is_cut_off = case.cuts(Path::SameNode) && !case.node_reaches(Path::NodeToPod)?;
        found(is_cut_off && case.finding(Probe::CniReady)?.is_clean(), case.seen_by_node(&[Path::NodeToPod]))
    },
};
