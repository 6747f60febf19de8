//! Turns the result of a task into an observation. The program itself has no use for that.

use std::net::SocketAddr;

use nodeproof_model::{Observation, Path, Protocol};

use crate::{Task, TaskResult};

impl Task {
    /// What a result of this task is an observation of.
    pub fn observe(self, path: Path, source: &str, result: TaskResult) -> Observation {
        let tcp = Some(Protocol::Tcp);
        let at = |address: SocketAddr| (address.to_string(), Some(address.ip()));
        let ((target, address), protocol, size) = match self {
            Task::Echo { address, protocol, size, .. } => (at(address), Some(protocol), Some(size)),
            Task::Connect { address } | Task::Denied { guarded: address, .. } => (at(address), tcp, None),
            Task::Api { host, port, .. } | Task::Proxy { host, port } => {
                (host.parse().map_or((format!("{host}:{port}"), None), |ip| at(SocketAddr::new(ip, port))), tcp, None)
            }
            Task::Dns { server: Some(server), protocol, name, .. } => {
                ((format!("{name} at {}", server.ip()), Some(server.ip())), Some(protocol), None)
            }
            Task::Dns { server: None, protocol, name, .. } => ((name, None), Some(protocol), None),
            Task::Write { path, .. } | Task::Read { path, .. } => ((path, None), None, None),
        };
        let mut seen = Observation::new(path, target, result.end);
        (seen.source_node, seen.address, seen.family) = (Some(source.to_owned()), address, address.map(Into::into));
        (seen.protocol, seen.size, seen.attempts, seen.elapsed_ms) =
            (protocol, size, result.attempts, result.elapsed_ms);
        seen.latency_ms = Some(result.latency_us as f64 / 1000.0);
        seen
    }
}
