//! The one way from a [`kube::Client`] and nodes to judged results and released taints.
//!
//! It knows nothing of Docker, of plans or of the store. A caller that can look inside its nodes does so through
//! [`Prepared::finish`], and hears of everything else through its [`Listener`].

mod error;
mod host;
pub mod taints;
mod verifier;

pub use error::{Interrupted, explained, interruptible};
pub use host::Host;
pub use verifier::{Listener, Prepared, Progress, Release, Verified, Verifier};
