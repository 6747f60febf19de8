//! Adds a GlobalNetworkPolicy of order 0 that allows it.

use super::target::*;

pub(super) const FAULT: Declaration = fault("policy-not-enforced", |at| Box::pin(inject(at)))
    .undone_by(|at| Box::pin(at.set_calico_resource(POLICY, None)))
    .on(Network::Calico);

const POLICY: (&str, &str) = ("GlobalNetworkPolicy", "globalnetworkpolicies");

async fn inject(at: &Target) -> Result<()> {
    let selector = format!("{} == '{}'", nodeproof_model::PROBED_NODE_LABEL, at.node.name);
    let spec = json!({ "order": 0, "selector": selector, "types": ["Ingress"], "ingress": [{ "action": "Allow" }] });
    at.set_calico_resource(POLICY, Some(spec)).await
}
