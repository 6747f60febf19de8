//! No DNS endpoint is ready, or none answers even by its own address. Blames no node.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "dns-down",
    summary: "The cluster's DNS has no server that answers.",
    fix: "Look at `kubectl -n kube-system get deploy,pods,svc -l k8s-app=kube-dns` and those pods' logs. Scale it up \
          if it is at zero; if CoreDNS reports a loop, give it an upstream that is not itself.",
    fits: |case| {
        let answers = |node: &&str| case.lookups(node, Path::DnsEndpoint).any(Observation::worked);
        let is_silent = case.layer == Probe::Dns && case.node.is_none() && !case.felt_by.iter().any(answers);
        let note = is_silent.then(|| "no DNS endpoint answers any node, even by its own address".to_owned());
        found(is_silent || case.layer == Probe::DnsReady, note.into_iter().collect())
    },
};
