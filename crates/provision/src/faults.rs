//! Breaks a cluster on purpose, to show that the probes notice, and repairs it again. Each fault has a file.
//!
//! Nothing here changes a setting that belongs to the host. Packet faults go in an nftables table
//! named `fault-CODE`, and made-up addresses are made dead ends on every node before they are used.

mod api_blocked_for_pods;
mod api_endpoint_unroutable;
mod api_unreachable;
mod bandwidth_collapse;
mod cni_agent_stalled;
mod cni_broken;
mod cni_wrong_address;
mod connections_lost;
mod dns_down;
mod egress_blocked;
mod endpoint_pinned_to_ip;
mod forwarding_blocked;
mod hairpin_broken;
mod host_port_ignored;
mod host_to_service_dropped;
mod idle_connections_cut;
mod image_unavailable;
mod join_token_invalid;
mod kubeadm_conf_missing;
mod kubelet_dns_wrong;
mod kubelet_probes_blocked;
mod kubelet_unreachable;
mod leftover_taint;
mod mtu_black_hole;
mod open_files_limit_low;
mod packets_lost;
mod pids_limit_low;
mod pod_deletion_stuck;
mod pod_network_blocked;
mod pod_range_exhausted;
mod pod_source_rewritten;
mod policy_not_enforced;
mod proxy_intercepts;
mod service_proxy_stale;
mod serving_cert_pending;
mod slow_dns;
mod storage_broken;
mod target;
mod volume_updates_stall;
mod webhook_blocked;

use anyhow::{Context, Result};
use nodeproof_host::within;
use nodeproof_model::{FaultKind, Name};
use target::{Declaration, LIMIT};
pub use target::{Target, fence};

const ALL: &[Declaration] = &[
    api_blocked_for_pods::FAULT,
    api_endpoint_unroutable::FAULT,
    pod_network_blocked::FAULT,
    forwarding_blocked::FAULT,
    mtu_black_hole::FAULT,
    service_proxy_stale::FAULT,
    kubelet_dns_wrong::FAULT,
    dns_down::FAULT,
    cni_broken::FAULT,
    cni_agent_stalled::FAULT,
    cni_wrong_address::FAULT,
    pod_range_exhausted::FAULT,
    image_unavailable::FAULT,
    kubelet_unreachable::FAULT,
    leftover_taint::FAULT,
    storage_broken::FAULT,
    policy_not_enforced::FAULT,
    connections_lost::FAULT,
    packets_lost::FAULT,
    slow_dns::FAULT,
    bandwidth_collapse::FAULT,
    hairpin_broken::FAULT,
    host_to_service_dropped::FAULT,
    webhook_blocked::FAULT,
    pod_source_rewritten::FAULT,
    egress_blocked::FAULT,
    kubelet_probes_blocked::FAULT,
    pod_deletion_stuck::FAULT,
    open_files_limit_low::FAULT,
    pids_limit_low::FAULT,
    idle_connections_cut::FAULT,
    volume_updates_stall::FAULT,
    host_port_ignored::FAULT,
    serving_cert_pending::FAULT,
    api_unreachable::FAULT,
    join_token_invalid::FAULT,
    proxy_intercepts::FAULT,
    kubeadm_conf_missing::FAULT,
    endpoint_pinned_to_ip::FAULT,
];

pub fn kinds() -> Vec<FaultKind> {
    ALL.iter().map(|declared| declared.kind).collect()
}

/// `None` for a fault of a later release, which a kept cluster may have.
pub fn kind(code: Name) -> Option<FaultKind> {
    declared(code).ok().map(|declared| declared.kind)
}

fn declared(code: Name) -> Result<&'static Declaration> {
    ALL.iter().find(|declared| declared.kind.code == code).with_context(|| format!("{code} cannot be caused"))
}

/// Returns once the fault is in force.
pub async fn inject(target: &Target) -> Result<()> {
    within(LIMIT, "causing the fault", (declared(target.code)?.inject)(target)).await
}

pub async fn undo(target: &Target) -> Result<()> {
    within(LIMIT, "undoing the fault", (declared(target.code)?.undo)(target)).await?;
    target.node.delete_table(&target.table()).await
}
