//! `cargo xtask bench --node`: the time and the memory that the agent takes to read a node with 50,000 rules.

use std::process::ExitCode;

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, finish};

const MOST: (f64, f64) = (5.0, 100.0);
const RULES: &str = r#"rules() { seq 50000 | awk -v form="$1" '{ printf form "\n", int($1 / 250), $1 % 250 }'; }
    of_iptables() { echo '*mangle'; echo ':bench - [0:0]'; rules '-A bench -d 198.18.%d.%d -p tcp --dport 23 -j DROP'; echo COMMIT; }
    flush() { $1 -t mangle -F bench; $1 -t mangle -X bench; }
"#;
/// A name, a script that adds the rules, and one that removes them.
const KINDS: [(&str, &str, &str); 3] = [
    (
        "nftables",
        "{ echo 'table ip bench { chain c {'; rules 'ip daddr 198.18.%d.%d tcp dport 23 drop'; echo '}; }'; } | nft -f -",
        "nft delete table ip bench",
    ),
    ("iptables-nft", "of_iptables | iptables-nft-restore --noflush", "flush iptables-nft"),
    ("iptables-legacy", "of_iptables | iptables-legacy-restore --noflush", "flush iptables-legacy"),
];
/// Prints nanoseconds and the agent's peak kilobytes. The state has to say that it has left rules out.
const MEASURE: &str = r#"coproc AGENT { exec nodeproof-agent node; }
    start=$(date +%s%N); echo '"state"' >&"${AGENT[1]}"; head -n 1 <&"${AGENT[0]}" >/tmp/state; end=$(date +%s%N)
    grep -q 'more were left out' /tmp/state
    echo $((end - start)) $(awk '/VmHWM/ { print $2 }' "/proc/$AGENT_PID/status")"#;

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let (sandbox, name) = (Sandbox::new()?, format!("bench{}", std::process::id()));
    sandbox.probe(&format!("e2e --keep --workers 1 --cni routed --name {name}"), 0).await?;
    let measured = measure(&sandbox, &name).await;
    sandbox.run(&format!("down --cluster {name}")).await?.expect(0)?;
    Ok(if measured? { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Gives whether every figure is within its limit.
async fn measure(sandbox: &Sandbox, cluster: &str) -> Result<bool> {
    let mut is_within = true;
    println!("| Rules in | Time | Memory |\n|---|---|---|");
    for (kind, add, remove) in KINDS {
        let mut exec = sandbox.command(&format!("exec --cluster {cluster} worker -- bash -ec"))?;
        let printed = finish(exec.arg(format!("{RULES}{add}\n{MEASURE}\n{remove}")).spawn()?, "").await?.expect(0)?;
        let (nanoseconds, kilobytes) = printed.trim().split_once(' ').context("it printed no figures")?;
        let (seconds, megabytes) = (nanoseconds.parse::<f64>()? / 1e9, kilobytes.parse::<f64>()? / 1e3);
        println!("| {kind} | {seconds:.2} s | {megabytes:.0} MB |");
        is_within &= seconds <= MOST.0 && megabytes <= MOST.1;
    }
    Ok(is_within)
}
