//! The order of a run: its steps, its fallbacks, release from quarantine, and cleanup.
//!
//! The runner emits events and prints nothing. Once a run has started, whatever happens to it ends
//! in a [`Run`] with a verdict; an [`Error`] means that none was started.

pub mod clusters;
mod e2e;
mod engines;
mod fitness;
pub mod forwarding;
mod inspection;
mod joining;
mod kept;
mod leases;
mod loading;
mod materials;
mod origin;
mod preflight;
mod proof;
mod provisioning;
mod recorder;
mod restarting;
mod sabotage;
mod session;
mod upgrading;
mod user_command;

use std::sync::Arc;

pub use e2e::{E2e, Keep, e2e};
pub use fitness::doctor;
pub use kept::{Kept, Work, on_kept};
pub use leases::plan;
pub use loading::{Loaded, load};
use nodeproof_host::Home;
use nodeproof_model::{Event, Run};
pub use nodeproof_provision::agent::Agent;
use nodeproof_store::Store;
use tokio_util::sync::CancellationToken;
pub use user_command::{COMMAND_STEP, UserCommand};

/// Is told of every event, with the run as it stands after it.
pub type Listener = Arc<dyn Fn(&Event, &Run) + Send + Sync>;
/// Renders the files that go beside `run.json`, by name.
pub type Reports = fn(&Run) -> anyhow::Result<Vec<(&'static str, String)>>;

/// What every run needs from the program around it.
pub struct Context {
    pub home: Home,
    pub store: Store,
    pub agent: Agent,
    /// Cancelling it ends the run as `interrupted`, after cleanup.
    pub cancel: CancellationToken,
    pub listener: Listener,
    pub reports: Reports,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user has to ask for something else.
    #[error("{0}")]
    Usage(String),
    #[error("{0:#}")]
    Harness(#[from] anyhow::Error),
}

impl From<nodeproof_plan::Invalid> for Error {
    fn from(invalid: nodeproof_plan::Invalid) -> Self {
        Error::Usage(invalid.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
struct Interrupted;

impl Context {
    /// Drops `work` if the run is cancelled. It must leave nothing that teardown would not find.
    async fn interruptible<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        self.cancel.run_until_cancelled(Box::pin(work)).await.unwrap_or_else(|| Err(Interrupted.into()))
    }
}

impl From<nodeproof_store::Error> for Error {
    fn from(error: nodeproof_store::Error) -> Error {
        match error {
            nodeproof_store::Error::Io { .. } | nodeproof_store::Error::Index(_) => {
                Error::Harness(anyhow::anyhow!("{error}"))
            }
            _ => Error::Usage(error.to_string()),
        }
    }
}
