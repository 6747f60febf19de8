//! The ways into a node, for reading its state and tracing packets there.

pub(crate) mod line;
mod pods;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};

use futures::future::{BoxFuture, join_all};
use line::Line;
pub use line::Pipes;
use nodeproof_analysis::inspection::Inspected;
use nodeproof_probe::Options;
use pods::Pods;

use crate::explained;

/// How the agent gets into a node.
#[derive(Clone, Default)]
pub enum Access {
    /// It does not, and nothing is inspected.
    #[default]
    None,
    /// By a privileged pod, in a namespace of its own.
    Pods,
    /// By the caller's own means, which start `nodeproof-agent node` in the node of a name.
    Direct(Arc<Start>),
}

type Start = dyn Fn(&str) -> BoxFuture<'static, Result<Pipes>> + Send + Sync;

/// Call [`Inspector::clean_up`] in the end, whatever has happened.
pub struct Inspector {
    pub(crate) access: Access,
    pub(crate) pods: Pods,
}

impl Inspector {
    /// Creates nothing. The options have the agent's image, and the name from which that of the namespace follows.
    pub fn new(client: &kube::Client, options: &Options, access: Access) -> Inspector {
        Inspector { access, pods: Pods::new(client.clone(), options.clone()) }
    }

    pub(crate) async fn open(&self, node: &str) -> Result<Line> {
        let pipes = match &self.access {
            Access::Direct(start) => {
                nodeproof_host::within(Duration::from_secs(20), "starting the agent", start(node)).await
            }
            Access::Pods => self.pods.exec(node).await,
            Access::None => None.context("nothing may inspect it"),
        };
        pipes.map(Line::new)
    }

    /// In the same order.
    pub async fn states(&self, nodes: &[String]) -> Vec<Inspected> {
        let read = async |name: &String| {
            let state = async { self.open(name).await?.state().await }.await;
            Inspected { name: name.clone(), state: state.map_err(|error| explained(&error)) }
        };
        join_all(nodes.iter().map(read)).await
    }

    /// The error says what may be left.
    pub async fn clean_up(&self) -> Result<(), String> {
        self.pods.remove().await
    }
}
