//! Breaks a worker on purpose, to show that the probes notice.

use anyhow::Result;
use nodeproof_model::{Fault, FaultCode};

use crate::Cluster;

/// `nft delete table ip nodeproof-fault` in the node mends it.
const TABLE: &str = "nodeproof-fault";

pub async fn inject(cluster: &Cluster, fault: &Fault) -> Result<()> {
    let rule = match fault.code {
        // By the forward hook the Service's address has become the API server's. The node's own traffic never gets here.
        FaultCode::ApiBlockedForPods => "tcp dport 6443 drop",
    };
    let chain = format!("chain forward {{ type filter hook forward priority -10; {rule}; }}");
    cluster.engine.node(&fault.node).set_table(TABLE, &chain).await
}
