//! The Secret that `--pull-secret` names.

use std::{fmt, str::FromStr, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use nodeproof_host::within;
use nodeproof_probe::PullSecret;

use crate::Error;

#[derive(Clone, Debug)]
pub struct SecretName {
    namespace: String,
    name: String,
}

impl FromStr for SecretName {
    type Err = &'static str;

    /// Both parts go into a request's path, so nothing but a name may pass.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_edge = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_label = |part: &str| {
            part.starts_with(is_edge) && part.ends_with(is_edge) && part.chars().all(|c| is_edge(c) || c == '-')
        };
        match text.split_once('/') {
            Some((namespace, name)) if is_label(namespace) && name.split('.').all(is_label) => {
                Ok(SecretName { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("write a Secret's namespace and name, such as ci/registry"),
        }
    }
}

impl fmt::Display for SecretName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl SecretName {
    pub(crate) async fn read(&self, client: &Client) -> Result<PullSecret, Error> {
        let api = Api::<Secret>::namespaced(client.clone(), &self.namespace);
        let secret =
            within(Duration::from_secs(30), "waiting for an answer", async { Ok(api.get_opt(&self.name).await?) })
                .await;
        let refuse = |why: &str| Error::Usage(format!("--pull-secret {self}: {why}"));
        let secret = secret.map_err(|error| error.context(format!("reading --pull-secret {self}")))?;
        PullSecret::of(&secret.ok_or_else(|| refuse("there is no such Secret"))?).ok_or_else(|| {
            refuse("it has no registry credentials; `kubectl create secret docker-registry` makes one that has")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_a_namespace_and_a_name_and_no_other_path() {
        assert_eq!("ci-1/ghcr.io".parse::<SecretName>().unwrap().to_string(), "ci-1/ghcr.io");
        for text in ["", "registry", "/a", "a/", "a/b/c", "a/..", "a.b/c", "a/b?watch=1", "A/b", "a/b c"] {
            assert!(text.parse::<SecretName>().is_err(), "{text}");
        }
    }
}
