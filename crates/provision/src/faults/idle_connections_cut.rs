//! Has conntrack forget pods' connections after 10 s of silence, and resets them. It shows in a longer `--soak`.

use super::target::*;

pub(super) const FAULT: Declaration = fault("idle-connections-cut", |at| {
    let pods = at.cluster.plan.pod_range;
    Box::pin(at.set_chains(format!(
        r#"ct timeout short {{ protocol tcp; l3proto ip; policy = {{ established: 10 }}; }}
        chain arriving {{
            type filter hook prerouting priority -90;
            ip saddr {pods} ip daddr {pods} meta l4proto tcp ct timeout set "short"
        }}
        chain faulty {{
            type filter hook forward priority -10;
            ip saddr {pods} ct state new tcp flags & (syn | rst) == 0 reject with tcp reset
        }}"#
    )))
});
