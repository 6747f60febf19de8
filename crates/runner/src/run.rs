//! What every run has: its context, its deadlines, its record, its origin and the load on its host.

pub mod asked;
pub mod context;
pub mod deadlines;
pub mod load;
pub mod origin;
pub mod recorder;
