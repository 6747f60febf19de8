//! Proves the nodes of the current kubeconfig's cluster, as your own tests might before they rely on them.
//!
//! ```sh
//! cargo run --example prove -- AGENT_IMAGE [NODE]…
//! ```

use std::{env, error::Error, process::ExitCode};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use nodeproof_probe::{CancellationToken, Options, Outcome, Prober, reason_to_skip};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let image = arguments.next().ok_or("usage: prove AGENT_IMAGE [NODE]…")?;
    let client = Client::try_default().await?;
    let mut nodes: Vec<String> = arguments.collect();
    if nodes.is_empty() {
        let all = Api::<Node>::all(client.clone()).list(&Default::default()).await?;
        nodes = all.iter().filter(|node| reason_to_skip(node, &[]).is_none()).map(ResourceExt::name_any).collect();
    }

    // Cancelling, unlike dropping the future, still removes the namespace.
    let cancel = CancellationToken::new();
    let on_ctrl_c = cancel.clone();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| on_ctrl_c.cancel()) });
    let report = Prober::new(client, Options::new(image, nodes)).run(&cancel).await;

    for finding in &report.findings {
        match (&finding.outcome, finding.failures().next()) {
            (Outcome::Observed, None) => println!("{} on {}: works", finding.probe, finding.node),
            (_, Some(failure)) => println!("{} on {}: {failure}", finding.probe, finding.node),
            (outcome, None) => println!("{} on {}: {outcome:?}", finding.probe, finding.node),
        }
    }
    Ok(if report.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
