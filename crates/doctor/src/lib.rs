//! Judges whether a host is fit to run clusters, and says how to fix it. It changes nothing.

mod checks;
mod facts;

pub use checks::examine;
pub use facts::{EngineState, Facts};
use nodeproof_model::Version;
use serde::Serialize;

/// The cluster that the host has to be fit for.
#[derive(Clone, Copy, Debug)]
pub struct Needs<'a> {
    pub nodes: usize,
    /// The newest version on any node.
    pub kubernetes: Version,
    /// Whether there is no falling back from Calico.
    pub calico: bool,
    /// Whether the topology has tunnels.
    pub vxlan: bool,
    /// Why the allocator has no ranges for it, if it has none.
    pub no_ranges: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Fitness,
    pub finding: String,
    /// Present for a warning and for what is fatal.
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Fitness {
    Ok,
    /// It cannot be seen from here, as on a remote engine.
    Unknown,
    Warning,
    /// A run would fail for it.
    Fatal,
}
