//! Holds traffic to other nodes' pods to 256 kbit/s.

use nodeproof_model::Cni;

use super::target::*;

pub(super) const FAULT: Declaration =
    fault("bandwidth-collapse", |at| Box::pin(inject(at))).undone_by(|at| Box::pin(undo(at))).on(Network::Known);

const THROTTLE: &str = r#"tc qdisc add dev "$1" root handle 9: htb
    tc class add dev "$1" parent 9: classid 9:1 htb rate 1gbit quantum 60000
    tc qdisc add dev "$1" parent 9:1 tbf rate 256kbit burst 16kb latency 400ms
    tc filter add dev "$1" parent 9: protocol ip u32 match ip dst "$2" flowid 9:1"#;

fn device(at: &Target) -> &'static str {
    if at.cni == Cni::Calico { "vxlan.calico" } else { "eth0" }
}

async fn inject(at: &Target) -> Result<()> {
    at.node.shell(THROTTLE, &[device(at), &at.cluster.plan.pod_range.to_string()]).await
}

async fn undo(at: &Target) -> Result<()> {
    at.node.shell(r#"! tc qdisc show dev "$1" | grep -q 'htb 9:' || tc qdisc del dev "$1" root"#, &[device(at)]).await
}
