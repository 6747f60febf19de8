//! An engine, and its containers, images and networks. Nothing here knows of a cluster.

pub mod agent;
pub(crate) mod archives;
pub(crate) mod endpoint;
pub(crate) mod engine;
pub mod images;
pub mod networks;
pub(crate) mod node;
