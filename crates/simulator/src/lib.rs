//! An API server for any number of nodes, whose pods run at once and whose agents always succeed.
//!
//! It is here to count what is asked of a cluster, and to show what is done to its nodes. Whether the probes tell the
//! truth is tested on real clusters.

mod agent;
mod api;
mod cluster;
mod objects;

use std::sync::MutexGuard;

pub use agent::{Mishap, reply};
pub use cluster::{Cluster, Delays};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::api::Shared;

/// On loopback, until it is dropped.
pub struct Server {
    pub url: String,
    cluster: Shared,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    pub async fn start(cluster: Cluster) -> std::io::Result<Server> {
        let (cluster, listener) = (Shared::new(cluster.into()), tokio::net::TcpListener::bind("127.0.0.1:0").await?);
        let url = format!("http://{}", listener.local_addr()?);
        let routes = axum::Router::new().fallback(api::answer).with_state(cluster.clone());
        Ok(Server { url, cluster, task: tokio::spawn(axum::serve(listener, routes).into_future()) })
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().expect("nothing panics")
    }

    pub fn kubeconfig(&self) -> Value {
        json!({
            "current-context": "simulated",
            "contexts": [{ "name": "simulated", "context": { "cluster": "k" } }],
            "clusters": [{ "name": "k", "cluster": { "server": self.url } }],
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}
