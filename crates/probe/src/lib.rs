//! Finds out whether pods on Kubernetes nodes can do anything.
//!
//! A [`kube::Client`] and node names go in, and [`Finding`]s come out. The crate knows nothing of
//! Docker or kind, changes no node, and works in a namespace of its own that it deletes again. It
//! observes and does not judge: a failed observation may well be another node's fault.
//!
//! # In your own tests
//!
//! Choose a version feature of `k8s-openapi` in your own package, and give the nodes the image that
//! `nodeproof agent-image` writes. `examples/prove.rs` is a whole program, which also leaves out the
//! nodes that are not meant for ordinary pods.
//!
//! ```no_run
//! use nodeproof_probe::{CancellationToken, Options, Prober};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = kube::Client::try_default().await?;
//! let options = Options::new("example.test/nodeproof-agent:1", ["worker-1"]);
//! let report = Prober::new(client, options).run(&CancellationToken::new()).await;
//! for finding in &report.findings {
//!     for seen in finding.failures() {
//!         println!("{} on {}: {seen}", finding.probe, finding.node);
//!     }
//! }
//! assert!(report.is_clean());
//! # Ok(())
//! # }
//! ```
//!
//! # What a round costs
//!
//! Each node to prove gets three pods, three Services, a claim, a ConfigMap, a Secret and a NetworkPolicy. Up to eight
//! nodes all exchange traffic with each other; more form a ring, in which each has four partners. So pods and
//! requests grow in step with the nodes, and [`Options::concurrency`] bounds how many are at work.
//!
//! If the API server goes away, the round waits for it and then begins again. Only the last attempt counts.
#![warn(missing_docs)]

mod api_error;
mod api_health;
mod attempts;
mod batch;
mod by_node;
mod cache;
mod check;
mod cluster;
mod csi;
mod daemons;
mod declaration;
mod evidence;
mod facts;
mod findings;
mod fitting;
mod leftovers;
mod namespace;
mod new_calico;
mod nodes;
mod notices;
mod one_shot;
mod options;
mod peer_choice;
mod peers;
mod permission;
mod pods;
mod policies;
mod poll;
mod prerequisites;
mod probed_node;
mod prober;
mod probes;
mod pull_secret;
mod resend;
mod ring;
mod round;
mod services;
mod session;
mod setup;
mod user_checks;
mod volumes;
mod waits;
mod waivers;

pub use attempts::Prepared;
pub use findings::{Outage, Report};
pub use leftovers::{remove_expired, remove_expired_in, remove_namespaces, remove_round};
pub use nodeproof_model::{
    CheckTarget, Condition, Endpoint, ErrorKind, Evidence, Family, Finding, Measure, Name, NodeFacts, Observation,
    Outcome, Path, PathLimits, Probe, ProbeError, Probing, Protocol, Selector, UserCheck, Waiver,
};
pub use nodes::{can_be_peer, is_control_plane, is_ready, reason_to_skip};
pub use options::{Cni, Deadlines, Options, RuledOut};
pub use permission::Permission;
pub use prober::Prober;
pub use pull_secret::PullSecret;
pub use tokio_util::sync::CancellationToken;
// For nodeproof's own crates. They are no part of the public API.
#[doc(hidden)]
pub use {declaration::Declaration, options::InNode, probes::ALL as DECLARATIONS};
#[doc(hidden)]
pub mod hidden {
    pub use crate::{
        api_error::{refusal, said},
        evidence::describe,
        fitting::with_template,
        leftovers::{namespace, of_inspection, remove, remove_abandoned},
        nodes::{own_taints, startup_taints},
        options::Part,
        resend::Resend,
        waits::{Owned, Waits},
    };
}

/// What a probe saw, or why it saw nothing.
type Seen<T = Vec<Observation>> = Result<T, Outcome>;

fn harness(doing: &str, error: impl std::fmt::Display) -> Outcome {
    Outcome::Error { message: format!("{doing}: {error}") }
}

fn skip(reason: impl Into<String>) -> Outcome {
    Outcome::Skipped { reason: reason.into() }
}
