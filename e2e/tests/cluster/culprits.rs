//! Culprits, named through a kubeconfig alone, on a worker that has harmless oddities too.

pub mod generated;
pub mod listed;
pub mod safety;
pub mod subject;
pub mod unlisted;
