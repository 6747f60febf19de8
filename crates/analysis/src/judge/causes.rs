//! The causes that can be named, one to a file.

mod api_blocked_for_pods;
mod api_endpoint_unroutable;
mod api_unreachable;
mod cni_agent_stalled;
mod cni_broken;
mod cni_wrong_address;
mod dns_down;
mod endpoint_pinned_to_ip;
mod forwarding_blocked;
mod image_unavailable;
mod join_token_invalid;
mod kubeadm_conf_missing;
mod kubelet_dns_wrong;
mod kubelet_unreachable;
mod leftover_taint;
mod mtu_black_hole;
mod pod_network_blocked;
mod pod_range_exhausted;
mod policy_not_enforced;
mod proxy_intercepts;
mod service_proxy_stale;
mod storage_broken;

use nodeproof_model::{Cause, Name};

use super::case::Declaration;

/// The first that fits names the cause, so static facts come before symptoms.
pub(super) const ALL: &[Declaration] = &[
    kubeadm_conf_missing::CAUSE,
    endpoint_pinned_to_ip::CAUSE,
    api_endpoint_unroutable::CAUSE,
    api_unreachable::CAUSE,
    proxy_intercepts::CAUSE,
    join_token_invalid::CAUSE,
    cni_wrong_address::CAUSE,
    image_unavailable::CAUSE,
    pod_range_exhausted::CAUSE,
    cni_broken::CAUSE,
    leftover_taint::CAUSE,
    kubelet_unreachable::CAUSE,
    mtu_black_hole::CAUSE,
    forwarding_blocked::CAUSE,
    cni_agent_stalled::CAUSE,
    pod_network_blocked::CAUSE,
    service_proxy_stale::CAUSE,
    dns_down::CAUSE,
    kubelet_dns_wrong::CAUSE,
    api_blocked_for_pods::CAUSE,
    storage_broken::CAUSE,
    policy_not_enforced::CAUSE,
];

/// The code of every cause, and last of all `unknown`.
pub fn codes() -> Vec<Name> {
    ALL.iter().map(|cause| cause.code).chain([Cause::UNKNOWN]).map(Name).collect()
}
