//! Turns the result of a task into an observation. The program itself has no use for that.

use std::net::{IpAddr, SocketAddr};

use nodeproof_model::{Observation, Path, Protocol};

use crate::{SMALL_PAYLOAD, Task, TaskResult};

/// What was tried, and its address if it has one.
type Target = (String, Option<IpAddr>);

impl Task {
    /// What a result of this task is an observation of.
    pub fn observe(self, path: Path, source: &str, result: TaskResult) -> Observation {
        let ((target, address), protocol, size) = self.subject();
        let mut seen = result.observe(path, target);
        (seen.source_node, seen.address, seen.family) = (Some(source.to_owned()), address, address.map(Into::into));
        (seen.protocol, seen.size) = (protocol, size);
        seen
    }

    fn subject(self) -> (Target, Option<Protocol>, Option<u32>) {
        let (tcp, udp, small) = (Some(Protocol::Tcp), Some(Protocol::Udp), Some(SMALL_PAYLOAD));
        let at = |address: SocketAddr| (address.to_string(), Some(address.ip()));
        let on = |host: &str, port| {
            host.parse().map_or((format!("{host}:{port}"), None), |ip| at(SocketAddr::new(ip, port)))
        };
        let local = |what: &str| ((what.to_owned(), None), None, None);
        match self {
            Task::Sampled { task, .. } => task.subject(),
            Task::Echo { address, protocol, size, .. } => (at(address), Some(protocol), Some(size)),
            Task::SeenAs { address, .. } | Task::Hold { address, .. } => (at(address), tcp, small),
            Task::Flow { address, .. } | Task::Removed { address, from_port: Some(_), .. } => (at(address), udp, small),
            Task::Removed { address, .. } => (at(address), tcp, small),
            Task::Connect { address } | Task::Download { address, .. } => (at(address), tcp, None),
            Task::Api { host, port, .. }
            | Task::Proxy { host, port }
            | Task::Dial { host, port }
            | Task::Denied { host, port, .. } => (on(&host, port), tcp, None),
            Task::Http { tls, host, port, path, .. } => {
                // A query may hold a secret.
                let ((authority, address), path) = (on(&host, port), path.split('?').next().unwrap_or_default());
                ((format!("http{}://{authority}{path}", if tls { "s" } else { "" }), address), tcp, None)
            }
            Task::Dns { server: Some(server), protocol, name, .. } => {
                ((format!("{name} at {}", server.ip()), Some(server.ip())), Some(protocol), None)
            }
            Task::Dns { server: None, protocol, name, .. } => ((name, None), Some(protocol), None),
            Task::Unresolved { name } => ((name, None), udp, None),
            Task::Write { path, .. } | Task::Read { path, .. } | Task::Renewed { path } => local(&path),
            Task::OpenFiles { .. } => local("RLIMIT_NOFILE"),
            Task::Threads { .. } => local("pids.max"),
            Task::MemoryLimit => local("limits.memory"),
        }
    }
}

impl TaskResult {
    pub fn observe(self, path: Path, target: impl Into<String>) -> Observation {
        let (mut seen, millis) = (Observation::new(path, target, self.end), |micros: u64| micros as f64 / 1000.0);
        (seen.attempts, seen.elapsed_ms) = (self.attempts, self.elapsed_ms);
        (seen.latency_ms, seen.bits_per_second) = (Some(millis(self.latency_us)), self.bits_per_second);
        if let Some(sample) = self.sample {
            (seen.sent, seen.lost, seen.late) = (Some(sample.sent), Some(sample.lost), Some(sample.late));
            (seen.p50_ms, seen.p99_ms) = sample.latency_us.map(|(p50, p99)| (millis(p50), millis(p99))).unzip();
        }
        seen
    }
}
