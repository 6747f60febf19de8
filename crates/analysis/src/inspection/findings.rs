//! The input of the analyzers: the nodes' states, and the failures with their traces.

use std::net::{IpAddr, SocketAddr};

use nodeproof_model::{Observation, Probe};
use nodeproof_node::{State, Trace};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    /// The failing ones, and last of all a healthy one, if there is any.
    pub nodes: Vec<Inspected>,
    pub flows: Vec<Flow>,
    /// The addresses of the probe pods, each with its node.
    pub pods: Vec<(IpAddr, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspected {
    pub name: String,
    /// Or why it could not be had.
    pub state: Result<State, String>,
}

/// A failure that stands for those like it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flow {
    pub probe: Probe,
    pub seen: Observation,
    /// The nodes that the observations alone would have blamed, or where it was felt if they blame none.
    pub suspected: Vec<String>,
    /// Whether a fault of a lower layer seemed to account for it.
    pub is_explained: bool,
    /// `None` for a failure that is no request.
    pub sender: Option<Sender>,
    /// By node.
    pub traces: Vec<(String, Trace)>,
}

/// Who can make a request again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Sender {
    /// The client pod on this node.
    Pod(String),
    /// The node itself.
    Node(String),
    /// The node itself, to an address that one of its components could not reach.
    Component(String, SocketAddr),
    /// The API server, to a pod on this node.
    ApiToPod(String),
    /// The API server, to this node's kubelet.
    ApiToKubelet(String),
    /// This node's kubelet, which probes its pod every second.
    Kubelet(String),
}

impl Sender {
    pub fn node(&self) -> &str {
        let (Sender::Pod(node)
        | Sender::Node(node)
        | Sender::Component(node, _)
        | Sender::ApiToPod(node)
        | Sender::ApiToKubelet(node)
        | Sender::Kubelet(node)) = self;
        node
    }
}

impl Inspection {
    pub(crate) fn state(&self, node: &str) -> Option<&State> {
        self.nodes.iter().find(|it| it.name == node)?.state.as_ref().ok()
    }

    pub(crate) fn is_suspected(&self, node: &str) -> bool {
        self.flows.iter().any(|flow| flow.suspected.iter().any(|it| it == node))
    }

    /// The node to compare one with: a healthy one if there is any.
    pub(crate) fn peer_of(&self, node: &str) -> Option<(&str, &State)> {
        let others = self.nodes.iter().filter(|it| it.name != node);
        let others = others.filter_map(|it| Some((it.name.as_str(), it.state.as_ref().ok()?)));
        others.min_by_key(|(name, _)| self.is_suspected(name))
    }

    pub(crate) fn node_of_pod(&self, address: IpAddr) -> Option<&str> {
        self.pods.iter().find(|(its, _)| *its == address).map(|(_, node)| node.as_str())
    }
}
