//! The order of a run: its steps, its fallbacks, release from quarantine, and cleanup.
//!
//! The runner emits events and prints nothing. Once a run has started, whatever happens to it ends
//! in a [`Run`] with a verdict; an [`Error`] means that none was started.

pub mod clusters;
mod context;
mod e2e;
mod engines;
mod fitness;
mod foreign;
pub mod forwarding;
mod inspection;
mod joining;
mod kept;
mod leases;
pub mod leftovers;
mod loading;
mod materials;
mod origin;
mod preflight;
mod proof;
mod provisioning;
mod recorder;
mod restarting;
mod round;
mod sabotage;
mod session;
mod upgrading;
mod user_command;

use context::Interrupted;
pub use context::{Context, Listener, Reports};
pub use e2e::{E2e, Keep, e2e};
pub use fitness::doctor;
pub use foreign::{Foreign, SecretName, Target, check_foreign};
pub use kept::{Kept, Work, on_kept};
pub use leases::plan;
pub use loading::{Loaded, load};
pub use nodeproof_provision::{agent::Agent, explained};
pub use user_command::{COMMAND_STEP, UserCommand};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user has to ask for something else.
    #[error("{0}")]
    Usage(String),
    #[error("{}", explained(.0))]
    Harness(#[from] anyhow::Error),
}

impl From<nodeproof_plan::Invalid> for Error {
    fn from(invalid: nodeproof_plan::Invalid) -> Self {
        Error::Usage(invalid.0)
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
