//! Credentials for the agent's registry, which a new namespace does not have.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

/// The types that a kubelet takes, each with its key.
const TYPES: [(&str, &str); 2] =
    [("kubernetes.io/dockerconfigjson", ".dockerconfigjson"), ("kubernetes.io/dockercfg", ".dockercfg")];

/// The content of an image pull secret, for [`Options::pull_secret`](crate::Options::pull_secret). It is never printed.
#[derive(Clone)]
pub struct PullSecret {
    kind: &'static str,
    data: BTreeMap<&'static str, ByteString>,
}

impl PullSecret {
    pub(crate) const NAME: &str = "pull";

    /// Takes the registry credentials of a Secret, and nothing else. `None` if it is not of a type that has them.
    pub fn of(secret: &Secret) -> Option<PullSecret> {
        let (kind, key) = TYPES.into_iter().find(|(kind, _)| secret.type_.as_deref() == Some(kind))?;
        Some(PullSecret { kind, data: [(key, secret.data.as_ref()?.get(key)?.clone())].into() })
    }

    #[doc(hidden)]
    pub fn copy(&self) -> Value {
        json!({ "metadata": { "name": Self::NAME }, "type": self.kind, "data": self.data })
    }
}

impl fmt::Debug for PullSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PullSecret").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(kind: &str, key: &str) -> Option<PullSecret> {
        let metadata = json!({ "name": "theirs", "namespace": "team", "finalizers": ["example.com/keep"] });
        let secret = json!({ "metadata": metadata, "type": kind, "data": { key: "e30=", "other": "e30=" } });
        PullSecret::of(&serde_json::from_value(secret).unwrap())
    }

    #[test]
    fn only_the_credentials_are_copied_and_none_is_printed() {
        for (kind, key) in TYPES {
            let secret = taken(kind, key).unwrap();
            assert_eq!(secret.copy(), json!({ "metadata": { "name": "pull" }, "type": kind, "data": { key: "e30=" } }));
            assert_eq!(format!("{secret:?}"), "PullSecret { .. }");
        }
        assert!(taken("Opaque", TYPES[0].1).is_none() && taken(TYPES[0].0, TYPES[1].1).is_none());
    }
}
