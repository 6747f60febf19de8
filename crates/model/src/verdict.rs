//! Verdicts and statuses. A release that adds one changes the format, so that no reader has to guess at it.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Pass,
    Fail,
    Blocked,
    Error,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Pass,
    /// The cluster is wrong.
    Fail,
    /// A named other probe failed.
    Blocked,
    /// The probe does not apply.
    Skipped,
    /// The harness could not tell.
    Error,
}

impl Status {
    /// Whether it stands in the way of a proof.
    pub fn is_bad(self) -> bool {
        !matches!(self, Status::Pass | Status::Skipped)
    }
}
