//! Finds out whether pods on Kubernetes nodes can do anything.
//!
//! A [`kube::Client`] and node names go in, and [`Finding`]s come out. The crate knows nothing of
//! Docker or kind, changes no node, and works in a namespace of its own that it deletes again. It
//! observes and does not judge: a failed observation may well be another node's fault.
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

mod channel;
mod evidence;
mod facts;
mod lab;
mod one_shot;
mod options;
mod pods;
mod poll;
mod prerequisites;
mod prober;
mod probes;
mod services;

pub use nodeproof_model::{
    ErrorKind, Evidence, Family, Finding, NodeFacts, Observation, Outcome, Path, Probe, ProbeError, Protocol,
};
pub use options::{Cni, Deadlines, Options, RuledOut};
pub use prober::{Prepared, Prober, Report};
pub use tokio_util::sync::CancellationToken;

/// What a probe saw, or why it saw nothing.
type Seen<T = Vec<Observation>> = Result<T, Outcome>;

fn harness(doing: &str, error: impl std::fmt::Display) -> Outcome {
    Outcome::Error { message: format!("{doing}: {error}") }
}
