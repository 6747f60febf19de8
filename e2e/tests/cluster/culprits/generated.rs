//! Dropping rules from a seed: any kind of table, any hook, and any of several matches.

use anyhow::{Context, Result, ensure};
use nodeproof_model::{Cni, Confidence};

use super::subject::Subject;

/// The same traffic in nft's words and in iptables'. All of it is between pods, and passes each of the hooks.
const MATCHES: [(&str, &str); 6] = [
    ("udp dport 8080", "-p udp --dport 8080"),
    ("tcp dport 8080", "-p tcp --dport 8080"),
    ("tcp sport 8080", "-p tcp --sport 8080"),
    ("ip saddr $PODS udp sport { 8079, 8080 }", "-s $PODS -p udp -m multiport --sports 8079,8080"),
    ("ip saddr $PODS meta length \\> 1000", "-s $PODS -m length --length 1001:65535"),
    ("ip daddr $PODS tcp dport 8080 tcp flags syn", "-d $PODS -p tcp --dport 8080 --syn"),
];
const HOOKS: [&str; 3] = ["prerouting", "forward", "postrouting"];
const KINDS: [&str; 5] = ["iptables-nft", "inet", "iptables-legacy", "ip", "netdev"];

/// A script that adds the rule, one that removes what is left after its undo, and words of its culprit.
fn rule(cni: Cni, seed: u64) -> (String, String, Vec<String>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (kind, hook) = (KINDS[seed as usize % KINDS.len()], HOOKS[random.usize(..HOOKS.len())]);
    let (of_nft, of_iptables) = MATCHES[random.usize(..MATCHES.len())];
    let name = format!("gen{}", random.u16(..));
    if kind.starts_with("iptables") {
        let table = match hook {
            "prerouting" if random.bool() => "raw",
            // Felix puts its own chain back in front there, and that accepts the packets of open connections.
            "forward" if random.bool() && (cni, kind) != (Cni::Calico, "iptables-nft") => "filter",
            _ => "mangle",
        };
        let (iptables, base) = (format!("{kind} -w -t {table}"), hook.to_uppercase());
        let add =
            format!("{iptables} -N {name}; {iptables} -A {name} {of_iptables} -j DROP; {iptables} -I {base} -j {name}");
        let remove = format!("{iptables} -D {base} -j {name}; {iptables} -F {name}; {iptables} -X {name}");
        return (add, remove, vec![format!("{table}, chain {name}"), "-j DROP".to_owned()]);
    }
    let hook = if kind == "netdev" { "ingress device $UPLINK" } else { hook };
    let priority = random.i32(-350..350);
    let add = format!(
        "nft add table {kind} {name}
         nft \"add chain {kind} {name} c {{ type filter hook {hook} priority {priority}; }}\"
         nft add rule {kind} {name} c counter; nft add rule {kind} {name} c {of_nft} drop"
    );
    (add, format!("nft delete table {kind} {name}"), vec![format!("table {kind} {name}, chain c"), " drop".to_owned()])
}

pub async fn are_traced(cni: Cni, seeds: std::ops::Range<u64>) -> Result<()> {
    const FLAGS: &str = "--only pod-network --deadline network=2s";
    let subject = Subject::on(cni).await?;
    let one = async |seed| {
        let (add, remove, words) = rule(cni, seed);
        subject.script(&add).await?;
        let named = async {
            let culprit = subject.culprit(&subject.check(FLAGS).await?, &words)?;
            ensure!(culprit.confidence == Confidence::Traced && culprit.undo.is_some(), "{culprit:?}");
            subject.undo(&culprit, "--only pod-network").await
        };
        named.await.and(subject.script(&remove).await).with_context(|| format!("seed {seed}: {add}"))
    };
    subject
        .with_decoys(async {
            for seed in seeds {
                one(seed).await?;
            }
            Ok(())
        })
        .await
}
