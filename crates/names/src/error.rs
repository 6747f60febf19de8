//! How an attempt was made, and why it failed.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub const BOTH: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];
}

/// Why an attempt failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeError {
    pub kind: ErrorKind,
    pub message: String,
}

crate::open_enum! {
    #[non_exhaustive]
    ErrorKind in "kebab-case" {
        /// Nothing answered the attempt to connect.
        ConnectTimeout,
        /// The request went out, and no whole reply came.
        ReplyTimeout,
        Refused,
        Unreachable,
        Reset,
        /// Someone answered, but not the right peer or not with the right data.
        WrongAnswer,
        /// A name did not resolve.
        Resolve,
        Tls,
        /// The API server answered with an error status.
        Http,
        /// An object did not reach the awaited state.
        NotReady,
        NotFound,
        Unschedulable,
        /// The container runtime could not set up the pod's sandbox, its network included.
        Sandbox,
        /// The node does not have a container's image and cannot pull it.
        Image,
        /// A connection that a policy forbids still works.
        NotDenied,
        /// Something still holds an address that its node has given up.
        RetiredAddress,
        /// The path works, and loses more than the limit.
        PacketLoss,
        /// The same, but only as connections are opened.
        ConnectionLoss,
        /// The path works, beyond the limit on latency or under the one on throughput.
        Slow,
        /// What has been changed or removed is still in use.
        Stale,
        /// A container gets less than workloads need, or not the limit that it asked for.
        Limit,
        /// A container ended with another exit code than was expected.
        Exit,
        Io,
    }
}

impl ErrorKind {
    pub fn error(self, message: impl fmt::Display) -> ProbeError {
        ProbeError { kind: self, message: message.to_string() }
    }

    /// Whether packets failed to get there and back, as opposed to getting a bad answer.
    pub fn is_lost(self) -> bool {
        use ErrorKind::*;
        matches!(self, ConnectTimeout | ReplyTimeout | Refused | Unreachable | Reset)
    }
}

impl fmt::Display for ProbeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} [{}]", self.message, self.kind)
    }
}
