//! What every run has: its context, its deadlines, its record and its origin.

pub mod context;
pub mod deadlines;
pub mod origin;
pub mod recorder;
