//! Names that a later release may add to, and the few of them that the agent shares with the run record.
//!
//! This is apart from `nodeproof-model` so that a change to the record does not build the agent again.

mod error;
mod name;
mod rate;

pub use error::{ErrorKind, ProbeError, Protocol};
pub use name::Name;
pub use rate::rate;
