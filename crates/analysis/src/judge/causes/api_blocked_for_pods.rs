//! The node reaches the API Service. Its pods do not, though they reach other Services.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "api-blocked-for-pods",
    summary: "Pods cannot reach the API Service, although their node can.",
    fix: "Something drops what the node forwards from pods to the API server's port. Look at the forward hook in `nft \
          list ruleset` on the node, and at any policy on pods' egress.",
    fits: |case| {
        let lost = case.failed.iter().any(|seen| seen.path == Path::ApiByIp && seen.was_lost());
        let mut notes = case.seen_by_node(&[Path::NodeToApiService]);
        // Under `--only api` no other Service is tried, so none speaks against it.
        if case.finding(Probe::Service).is_some() {
            let mut others = case.seen(Probe::Service, Path::ClusterIp).chain(case.seen(Probe::Dns, Path::DnsService));
            others.find(|seen| seen.worked())?;
            notes.push("its pods reach other Services by ClusterIP".to_owned());
        }
        found(lost && case.node_reaches(Path::NodeToApiService)?, notes)
    },
};
