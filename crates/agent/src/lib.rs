//! The protocol between the probes and the agent.
//!
//! A [`Request`] reaches the agent as JSON in its arguments. The [`Reply`] comes back on standard
//! output or as the pod's termination message, never over the network that is under test.

#[cfg(feature = "observe")]
mod observe;

use std::net::{IpAddr, SocketAddr};

use nodeproof_names::{ProbeError, Protocol};
use serde::{Deserialize, Serialize};

/// Where the agent lies in its image.
pub const PATH_IN_IMAGE: &str = "/nodeproof-agent";
/// The variable that tells a serving agent what to call itself in its answers.
pub const IDENTITY_VARIABLE: &str = "NODEPROOF_IDENTITY";
/// The TCP and UDP port on which `serve` answers.
pub const PORT: u16 = 8080;
/// A second TCP port, for a policy to close while the first stays open.
pub const GUARDED_PORT: u16 = 8081;
/// The smallest payload. The first half of a reply is the answering pod's identity.
pub const SMALL_PAYLOAD: u32 = 128;
/// The results of so many tasks fit in the 4 KB of a termination message.
pub const TASKS_PER_MESSAGE: usize = 12;

/// Tasks to carry out at the same time, each retried until it works or the deadline passes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub deadline_ms: u64,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Task {
    /// Sends `size` bytes to a serving agent, which must be `expect` and must send them back.
    Echo {
        address: SocketAddr,
        protocol: Protocol,
        size: u32,
        expect: String,
    },
    /// Opens a TCP connection and no more.
    Connect {
        address: SocketAddr,
    },
    /// Opens a tunnel to `host` through the proxy that the environment names for it, if it names one.
    Proxy {
        host: String,
        port: u16,
    },
    /// Asks the API server who we are, with the pod's token and CA. `host` is an address or a name.
    Api {
        host: String,
        port: u16,
        user: String,
    },
    /// Looks a name up at `server`, or else as glibc would with the pod's `resolv.conf`.
    Dns {
        server: Option<SocketAddr>,
        protocol: Protocol,
        name: String,
        expect: Option<IpAddr>,
    },
    /// Works once `guarded` cannot be connected to while `control` answers before and after.
    Denied {
        guarded: SocketAddr,
        control: SocketAddr,
        expect: String,
    },
    Write {
        path: String,
        content: String,
    },
    Read {
        path: String,
        content: String,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub pod: PodInfo,
    /// One for each task, in the same order.
    pub results: Vec<TaskResult>,
}

/// What the agent sees of its own pod.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PodInfo {
    pub identity: String,
    pub mtu: Option<u32>,
    pub nameservers: Vec<IpAddr>,
    pub search: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskResult {
    pub attempts: u32,
    /// The length of the last attempt.
    pub latency_us: u64,
    pub elapsed_ms: u64,
    pub end: Result<String, ProbeError>,
}

/// The line that `serve` logs once it listens.
pub fn greeting(identity: &str) -> String {
    format!("serving as {identity}")
}
