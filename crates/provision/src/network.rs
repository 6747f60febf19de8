//! How nodes and their pods reach each other.

pub mod bridge;
pub mod calico;
pub(crate) mod manifest;
pub mod outside;
pub mod routed;
pub mod split;
