//! Pods reach the pod, and the API server does not. Blames no node if that holds on all.

use crate::judge::case::*;

pub(super) const CAUSE: Declaration = Declaration {
    code: "webhook-blocked",
    summary: "The API server cannot reach pods here, so webhooks and aggregated APIs that they serve would time out.",
    fix: "Let the control plane reach pods on the ports of your webhooks, in every firewall on the way. If it has \
          no route to pods by design, waive the probe.",
    fits: |case| case.all_in(Probe::Webhook, Observation::was_lost),
};
