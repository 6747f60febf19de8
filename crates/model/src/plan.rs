//! A resolved plan, as a run records it. `nodeproof-plan` builds and validates one.

use std::{convert::Infallible, str::FromStr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::{CauseCode, Version};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub scenario: String,
    pub cluster: String,
    /// The control plane's version.
    pub kubernetes: Version,
    pub cni: CniChoice,
    pub engine: EngineChoice,
    pub node_image: ImageChoice,
    pub topology: Topology,
    pub pod_range: Ipv4Net,
    pub service_range: Ipv4Net,
    pub pools: Vec<Pool>,
    pub workers: Vec<PlannedWorker>,
    pub faults: Vec<Fault>,
    /// The causes that `e2e` has to find, no more and no fewer, to exit 0.
    pub expected_causes: Option<Vec<CauseCode>>,
}

impl Plan {
    pub fn control_plane(&self) -> String {
        format!("{}-control-plane", self.cluster)
    }

    pub fn worker_names(&self) -> Vec<String> {
        self.workers.iter().map(|worker| worker.name.clone()).collect()
    }

    /// Every node, the control plane first.
    pub fn node_names(&self) -> Vec<String> {
        [vec![self.control_plane()], self.worker_names()].concat()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub count: u32,
    pub kubernetes: Version,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlannedWorker {
    pub name: String,
    pub pool: String,
    /// Its place in its pool, from 0.
    pub position: u32,
    pub kubernetes: Version,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CniChoice {
    #[default]
    Auto,
    Calico,
    Routed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EngineChoice {
    #[default]
    Auto,
    Host,
    Private,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageChoice {
    #[default]
    Auto,
    /// `kindest/node` or nothing: what `auto` becomes under `--no-fallback`.
    Stock,
    Offline,
    Reference(String),
}

impl FromStr for ImageChoice {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text {
            "auto" => ImageChoice::Auto,
            "offline" => ImageChoice::Offline,
            reference => ImageChoice::Reference(reference.to_owned()),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Topology {
    /// Every node is on one network.
    #[default]
    Flat,
    /// The workers are on a second network, and reach the control plane only through a gateway.
    Split { exposure: Exposure },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Exposure {
    /// The gateway also carries the nodes' own addresses, both ways.
    #[default]
    Full,
    /// The gateway forwards the API server's port and nothing else.
    JoinOnly,
}

/// A fault to cause on purpose. It has the code of the cause that should be found for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub code: CauseCode,
    pub node: String,
}
