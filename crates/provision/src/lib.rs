//! Makes, changes and removes clusters: a control plane by kind, and workers as containers of our own.
//!
//! Every function here is one step. Their order, and what to fall back on, is the runner's business.

pub mod agent;
pub mod calico;
mod cluster;
pub mod comeback;
pub mod control_plane;
mod dial;
mod endpoint;
mod engine;
pub mod evidence;
pub mod faults;
pub mod images;
pub mod kind;
pub mod look;
mod manifest;
pub mod network;
mod node;
pub mod power;
pub mod routed;
pub mod settle;
mod shelf;
pub mod split;
pub mod state;
pub mod taints;
pub mod tuning;
pub mod volumes;
pub mod worker;

use std::time::Duration;

pub use cluster::Cluster;
pub use dial::ApiAccess;
pub use engine::Engine;
pub use manifest::Manifest;
pub use node::Node;
pub use shelf::Shelf;

/// On every network and worker container that we make. Its value is the cluster's unique id.
const OWNER_LABEL: &str = "nodeproof.cluster-id";

/// For a call to the engine or the API server that should be over in a moment.
const BRIEF: Duration = Duration::from_secs(60);

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

/// Turns the engine's "no such thing" into `None`.
fn optional<T>(outcome: Result<T, bollard::errors::Error>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(bollard::errors::Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// Turns the API server's "no such thing" into `None`.
fn found<T>(outcome: kube::Result<T>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

/// An error with its causes, as `{:#}` has it, but without kube's dump of a whole answer of the API server.
pub fn explained(error: &anyhow::Error) -> String {
    // The next link has the server's words.
    let links = error.chain().filter(|link| !matches!(link.downcast_ref(), Some(kube::Error::Api(_))));
    links.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Unpredictable lower-case letters and digits.
fn random_text(length: usize) -> anyhow::Result<String> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no randomness: {error}"))?;
    Ok(bytes.into_iter().map(|byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()])).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_refusal_by_the_api_server_is_said_once() {
        let refusal = kube::Error::Api(kube::core::Status::failure("no such node", "NotFound").boxed());
        let error = anyhow::Error::new(refusal).context("releasing w");
        assert_eq!(super::explained(&error), "releasing w: no such node: NotFound");
    }
}
