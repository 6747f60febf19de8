//! Pod addresses and older Services work. A new Service never does.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "service-proxy-stale",
    summary: "Older Services work on this node, and new ones never do.",
    fix: "kube-proxy has stopped following the API server. Check that the server in its kubeconfig is still right and \
          can be reached from the node, then restart its pod.",
    fits: |case| {
        let new_ones_fail = case.layer == Probe::Service
            && case.failed.iter().any(|seen| seen.path == Path::ClusterIp && seen.was_lost())
            && !case.seen(Probe::Service, Path::ClusterIp).any(Observation::worked);
        let from_itself = case.facts().into_iter().flat_map(|facts| facts.seen(Path::NodeToApiService));
        let from_pods = case.seen(Probe::Dns, Path::DnsService).chain(case.seen(Probe::Api, Path::ApiByIp));
        let older = from_pods.chain(from_itself).find(|seen| seen.worked())?;
        found(new_ones_fail, vec![format!("an older Service works: {older}")])
    },
};
