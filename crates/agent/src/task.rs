//! What the agent can be asked to do.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use nodeproof_names::Protocol;
use serde::{Deserialize, Serialize};

use crate::Sampling;

/// A `host` is an address or a name. `expect` is the identity of the serving agent that has to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// Once `task` has worked, tries it many times more, and retries none of those.
    Sampled { task: Box<Task>, sampling: Sampling },
    /// Sends `size` bytes to a serving agent, which must send them back.
    Echo { address: SocketAddr, protocol: Protocol, size: u32, expect: String },
    /// The same over TCP, and the server must see the connection come from `source`.
    SeenAs { address: SocketAddr, expect: String, source: IpAddr },
    /// The same over UDP from one port, so that every time it is the same flow.
    Flow { address: SocketAddr, from_port: u16, expect: String },
    /// Has a serving agent send as fast as it can.
    Download { address: SocketAddr, expect: String, least_bits_per_second: u64 },
    /// Keeps one connection for a time, and uses it at an interval.
    Hold { address: SocketAddr, expect: String, for_ms: u64, every_ms: u64 },
    /// Opens a TCP connection and no more.
    Connect { address: SocketAddr },
    /// The same, to what may be a name.
    Dial { host: String, port: u16 },
    /// A GET that must give `status`, or else any from 200 to 399. The server's certificate is not verified.
    Http { tls: bool, host: String, port: u16, path: String, status: Option<u16>, patience_ms: u64 },
    /// Opens a tunnel to `host` through the proxy that the environment names for it, if it names one.
    Proxy { host: String, port: u16 },
    /// Asks the API server who we are, with the pod's token and CA.
    Api { host: String, port: u16, user: String },
    /// Looks a name up at `server`, or else as glibc would with the pod's `resolv.conf`.
    Dns { server: Option<SocketAddr>, protocol: Protocol, name: String, expect: Option<IpAddr> },
    /// Works once the pod's resolver says that the name has no address.
    Unresolved { name: String },
    /// Works once no connection to `host` opens, though each gets at least `patience_ms`.
    Denied { host: String, port: u16, patience_ms: u64, control: Control },
    /// Works once the control's pod no longer answers at `address`: on new connections, or on the [`Task::Flow`] from a port.
    Removed { address: SocketAddr, from_port: Option<u16>, control: Control },
    /// Writes and syncs a file, and only then gives it its name.
    Write { path: String, content: String },
    /// Works once a file holds `content`.
    Read { path: String, content: String },
    /// Works once a file no longer holds what it held at first.
    Renewed { path: String },
    /// The limits on open files.
    OpenFiles { least_soft: u64, least_hard: u64 },
    /// Starts so many threads.
    Threads { least: u32 },
    /// The container's cgroup has the memory limit that its pod was admitted with.
    MemoryLimit,
}

/// A serving agent that must lose nothing while something else is found not to answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Control {
    pub address: SocketAddr,
    pub expect: String,
}

impl Task {
    #[must_use]
    pub fn sampled(self, sampling: Sampling) -> Task {
        Task::Sampled { task: Box::new(self), sampling }
    }

    /// For how long it may go on after its request's deadline.
    pub(crate) fn overtime(&self) -> Duration {
        match self {
            Task::Sampled { task, sampling } => sampling.longest() + 3 * task.overtime(),
            Task::Hold { for_ms: time, .. } | Task::Http { patience_ms: time, .. } => Duration::from_millis(*time),
            _ => Duration::ZERO,
        }
    }
}
