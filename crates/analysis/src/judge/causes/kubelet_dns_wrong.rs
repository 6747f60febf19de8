//! The pod's nameserver is not the DNS Service, and asking that Service works.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "kubelet-dns-wrong",
    summary: "The kubelet gives pods a nameserver that is not the DNS Service.",
    fix: "Set `clusterDNS` in /var/lib/kubelet/config.yaml to the DNS Service's address, restart the kubelet, and \
          recreate the pods.",
    fits: |case| {
        let is_resolver = case.layer == Probe::Dns && case.failed.iter().any(|seen| seen.path == Path::DnsResolver);
        let node = *case.felt_by.first().filter(|_| is_resolver)?;
        let by_service = case.lookups(node, Path::DnsService).find(|seen| seen.worked())?;
        let (service, nameservers) = (by_service.address?, case.round.facts(node)?.pod_nameservers.as_ref()?);
        let listed = nameservers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let note = format!("pods are given the nameserver {listed}, and the DNS Service is {service}");
        // With NodeLocal DNS every node's pods are given another address, and rightly.
        let mut alike = case.round.nodes.iter().filter(|other| other.pod_nameservers.as_ref() == Some(nameservers));
        let is_usual = alike.any(|other| case.lookups(&other.name, Path::DnsResolver).any(Observation::worked));
        found(!is_usual && !nameservers.contains(&service), vec![note, by_service.to_string()])
    },
};
