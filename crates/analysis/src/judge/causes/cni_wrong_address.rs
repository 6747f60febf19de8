//! Calico's address for the node is not its InternalIP.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "cni-wrong-address",
    summary: "Calico has picked another address for the node than its InternalIP.",
    fix: "Set `IP_AUTODETECTION_METHOD=kubernetes-internal-ip` on calico-node, and restart its pod on the node.",
    fits: |case| {
        let facts = case.facts().filter(|_| matches!(case.layer, Probe::CniReady | Probe::PodNetwork))?;
        let (calico, internal) = (facts.cni_address?, facts.internal_ip.filter(|ip| ip.is_ipv4())?);
        let note = format!("Calico has the node at {calico}, and its InternalIP is {internal}");
        // A wrong address leaves the traffic within the node alone.
        found(calico != internal && case.failed.iter().all(|seen| seen.path != Path::SameNode), vec![note])
    },
};
