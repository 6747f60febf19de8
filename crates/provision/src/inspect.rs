//! What our own clusters show from inside their nodes.

pub mod evidence;
pub mod reachability;
pub mod restart;
pub mod settle;
