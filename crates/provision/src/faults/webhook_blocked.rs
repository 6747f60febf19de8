//! Lets the control plane's own addresses reach the node's pods on 443 and 10250 only.

use std::collections::BTreeSet;

use super::target::*;

pub(super) const FAULT: Declaration = fault("webhook-blocked", |at| Box::pin(inject(at)));

async fn inject(at: &Target) -> Result<()> {
    let listed =
        at.cluster.control_plane().run(&["ip", "-4", "-oneline", "address", "show", "scope", "global"]).await?;
    let addresses = listed.lines().filter_map(|line| line.split_whitespace().nth(3)?.split('/').next());
    let from = Vec::from_iter(BTreeSet::from_iter(addresses)).join(", ");
    let to_pods = format!("ct original ip daddr {} tcp dport != {{ 443, 10250 }}", at.cluster.plan.pod_range);
    at.set_rule("forward", format!("ct state new ip saddr {{ {from} }} {to_pods} drop")).await
}
