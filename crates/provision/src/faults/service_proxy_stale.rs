//! Points the node's kube-proxy at an address that nothing holds.

use super::target::*;

pub(super) const FAULT: Declaration = fault("service-proxy-stale", |at| Box::pin(inject(at)))
    // A new pod gets a new hosts file.
    .undone_by(|at| Box::pin(at.replace_daemon_pod("kube-proxy", &at.node.name)));

/// It also cuts the connection that kube-proxy has.
async fn inject(at: &Target) -> Result<()> {
    at.fence_made_up_addresses().await?;
    let script = r#"echo "198.18.0.2 $1" >>"/proc/$(pgrep -x kube-proxy)/root/etc/hosts"
        ss -Htnp state established dport = :6443 | awk '/"kube-proxy"/ { sub(/.*:/, "", $3); print $3 }'"#;
    let ports = at.node.run(&["sh", "-ec", script, "sh", &at.cluster.plan.control_plane()]).await?;
    let ports = ports.split_whitespace().collect::<Vec<_>>().join(", ");
    ensure!(!ports.is_empty(), "kube-proxy has no connection to the API server");
    at.set_rule("input", format!("tcp sport 6443 tcp dport {{ {ports} }} drop")).await
}
