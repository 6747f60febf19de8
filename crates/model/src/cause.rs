//! Root causes.

use serde::{Deserialize, Serialize};

use crate::Probe;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    /// `docs/causes.md` describes each.
    pub code: String,
    /// The lowest probe that the fault makes fail.
    pub layer: Probe,
    /// Where the fault lies, not every node that felt it.
    pub nodes: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub fix: String,
    /// The command that runs just that probe again, on a cluster that was kept.
    pub rerun: String,
}

impl Cause {
    /// The code of a fault that no known cause fits.
    pub const UNKNOWN: &str = "unknown";

    /// Where the fault lies, in words.
    pub fn place(&self) -> String {
        if self.nodes.is_empty() { "the cluster".to_owned() } else { self.nodes.join(", ") }
    }
}
