//! The probes, one to a file. Each gives observations, or the reason why it has none.

pub(crate) mod api;
pub(crate) mod dns;
pub(crate) mod kubelet;
pub(crate) mod pod_network;
pub(crate) mod policy;
pub(crate) mod scheduler;
pub(crate) mod service;
pub(crate) mod storage;
