//! The permissions that the probes need, and which of them the caller lacks.

use std::fmt;

use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use kube::{Client, api::PostParams};
use nodeproof_model::Probe::{self, *};

/// One verb on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permission {
    /// Such as `create`.
    pub verb: &'static str,
    /// Empty for the core API.
    pub group: &'static str,
    /// Such as `pods` or `pods/exec`.
    pub resource: &'static str,
    /// The probes that cannot run without it. Empty if none can.
    pub probes: &'static [Probe],
    scope: Scope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scope {
    Cluster,
    /// The round's own namespace.
    Own,
    In(&'static str),
}
use Scope::*;

type Rule = (&'static [&'static str], &'static str, &'static str, Scope, &'static [Probe]);

const DAEMONS: &[Probe] = &[CniReady, ProxyReady, Policy];
const RULES: [Rule; 18] = [
    (&["list", "watch"], "", "nodes", Cluster, &[]),
    (&["create", "delete"], "", "namespaces", Cluster, &[]),
    (&["create"], "", "serviceaccounts", Own, &[]),
    (&["create", "list", "watch", "delete", "deletecollection"], "", "pods", Own, &[]),
    (&["list"], "", "events", Own, &[]),
    (&["create"], "", "services", Own, &[]),
    (&["list", "watch"], "discovery.k8s.io", "endpointslices", Own, &[]),
    (&["get"], "", "services", In("default"), &[Api, Dns]),
    (&["list"], "", "services", In("kube-system"), &[DnsReady]),
    (&["list"], "discovery.k8s.io", "endpointslices", In("kube-system"), &[DnsReady]),
    (&["list"], "apps", "daemonsets", Cluster, DAEMONS),
    (&["list", "watch"], "", "pods", Cluster, &[CniReady, ProxyReady]),
    // A WebSocket begins with GET, and from Kubernetes 1.35 takes `create` as well.
    (&["get", "create"], "", "pods/exec", Own, &[Kubelet]),
    (&["get"], "", "pods/log", Own, &[Kubelet]),
    (&["create"], "networking.k8s.io", "networkpolicies", Own, &[Policy]),
    (&["list"], "storage.k8s.io", "storageclasses", Cluster, &[StorageClass, Storage]),
    (&["list"], "", "persistentvolumes", Cluster, &[Storage]),
    (&["create", "list", "watch", "delete"], "", "persistentvolumeclaims", Own, &[Storage]),
];

impl Permission {
    /// All that a round should have. It does without the few others that it can use, which only add to a diagnosis.
    ///
    /// Without `watch` it lists again and again. Without `list persistentvolumes` its claim may take a ready-made volume.
    pub fn all() -> impl Iterator<Item = Permission> {
        RULES.into_iter().flat_map(|(verbs, group, resource, scope, probes)| {
            verbs.iter().map(move |verb| Permission { verb, group, resource, probes, scope })
        })
    }

    /// One that the probes do not need, in the whole cluster.
    pub fn other(verb: &'static str, group: &'static str, resource: &'static str) -> Permission {
        Permission { verb, group, resource, probes: &[], scope: Cluster }
    }

    /// Asks the API server which of `wanted` the client lacks, for a round that is to work in `namespace`.
    pub async fn lacking(
        client: &Client,
        namespace: &str,
        wanted: impl IntoIterator<Item = Permission>,
    ) -> kube::Result<Vec<Permission>> {
        let api = kube::Api::<SelfSubjectAccessReview>::all(client.clone());
        let asked = wanted.into_iter().map(|permission| {
            let (api, review) = (&api, permission.review(namespace));
            async move {
                let status = api.create(&PostParams::default(), &review).await?.status;
                kube::Result::<_>::Ok((!status.is_some_and(|status| status.allowed)).then_some(permission))
            }
        });
        Ok(try_join_all(asked).await?.into_iter().flatten().collect())
    }

    fn review(self, own: &str) -> SelfSubjectAccessReview {
        let mut parts = self.resource.split('/').map(str::to_owned);
        let attributes = ResourceAttributes {
            verb: Some(self.verb.to_owned()),
            group: Some(self.group.to_owned()),
            resource: parts.next(),
            subresource: parts.next(),
            name: (self.scope == In("default")).then(|| "kubernetes".to_owned()),
            namespace: match self.scope {
                Cluster => None,
                Own => Some(own.to_owned()),
                In(namespace) => Some(namespace.to_owned()),
            },
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        SelfSubjectAccessReview { spec, ..Default::default() }
    }
}

/// As `kubectl auth can-i` takes it.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}{}", self.verb, self.resource, if self.group.is_empty() { "" } else { "." }, self.group)?;
        match self.scope {
            In(namespace) => write!(f, " in {namespace}"),
            _ => Ok(()),
        }
    }
}
