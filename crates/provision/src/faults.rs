//! Breaks a cluster on purpose, to show that the probes notice, and mends it again.
//!
//! Nothing here changes a setting that belongs to the host. Packet faults go in an nftables table
//! named `fault-CODE`, and made-up addresses are made dead ends on every node before they are used.

mod calico;
mod control_plane;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use kube::Client;
use nodeproof_host::within;
use nodeproof_model::{CauseCode, Cni, Fault};

use crate::{
    Cluster, KUBELET_CONFIG, Node,
    agent::{Agent, PATH_IN_NODE},
    control_plane::KUBEADM_CONFIG,
    routed, taints, volumes, worker,
};

/// Set aside for benchmarks by RFC 2544, so that no real host has such an address.
const MADE_UP: &str = "198.18.0.0/15";
const STRAY_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
const RESTART_KUBELET: &str = "systemctl restart kubelet
    timeout 30 bash -c 'until : </dev/tcp/127.0.0.1/10250; do sleep 0.2; done' 2>/dev/null";
/// Some faults restart a component and wait for the cluster to settle.
const LIMIT: Duration = Duration::from_secs(400);

pub struct Saboteur<'a> {
    pub cluster: &'a Cluster,
    pub client: &'a Client,
    pub agent: Agent,
    pub cni: Cni,
}

impl Saboteur<'_> {
    /// Returns once the fault is in force.
    pub async fn inject(&self, fault: &Fault) -> Result<()> {
        within(LIMIT, "causing the fault", Box::pin(self.cause(fault.code, &self.cluster.engine.node(&fault.node))))
            .await
    }

    /// Undoes [`Saboteur::inject`], even one that stopped halfway. Faults of a join or a restart are not mended.
    pub async fn mend(&self, fault: &Fault) -> Result<()> {
        within(LIMIT, "mending the fault", Box::pin(self.undo(fault.code, &self.cluster.engine.node(&fault.node))))
            .await
    }

    async fn cause(&self, code: CauseCode, node: &Node) -> Result<()> {
        use CauseCode::*;
        let (plan, calico) = (&self.cluster.plan, self.cni == Cni::Calico);
        let rule = async |hook: &str, rule: &str| node.set_table(&table(code), &chain(hook, rule)).await;
        match code {
            // By the forward hook, the Service's address has become the API server's.
            ApiBlockedForPods => rule("forward", "tcp dport 6443 drop").await,
            PodNetworkBlocked if calico => rule("input", "udp dport 4789 drop").await,
            PodNetworkBlocked => rule("forward", &format!(r#"iifname "eth*" ip saddr {} drop"#, plan.pod_range)).await,
            ForwardingBlocked => rule("forward", "reject").await,
            MtuBlackHole => rule("forward", "meta length > 1300 drop").await,
            KubeletUnreachable => rule("input", "tcp dport 10250 drop").await,
            ApiUnreachable => rule("output", "tcp dport 6443 drop").await,

            ApiEndpointUnroutable => control_plane::advertise_elsewhere(self).await,
            DnsDown => control_plane::scale_dns(self.client, 0).await,
            CniAgentStalled => calico::signal_felix(node, "STOP").await,
            CniWrongAddress => calico::misdetect_address(self, node).await,
            PolicyNotEnforced => calico::allow_everything(self.client, node).await,
            PodRangeExhausted if calico => calico::shrink_pool(self.client, node).await,
            PodRangeExhausted => edit(node, code, routed::CONFIG, r#"s|\("subnet":"[0-9.]*\)/[0-9]*|\1/30|"#).await,
            CniBroken if calico => edit(node, code, calico::KUBECONFIG, "s/token: .*/token: spoiled/").await,
            CniBroken => node.shell("mv /opt/cni/bin/ptp /kind/ptp", &[]).await,

            ServiceProxyStale => self.strand_kube_proxy(node).await,
            KubeletDnsWrong => {
                // The lowest 16 addresses of the range are never given to a Service unasked.
                let unused = plan.service_range.hosts().nth(12).context("the Service range is too small")?;
                edit(node, code, KUBELET_CONFIG, &format!("/^clusterDNS:/{{n;s/- .*/- {unused}/}}")).await?;
                node.shell(RESTART_KUBELET, &[]).await
            }
            ImageUnavailable => {
                // The CRI knows an image by its id too, and has it for as long as any name is left.
                let script = r#"digest=$(ctr -n k8s.io images ls | awk -v name="$1" '$1 == name { print $3 }')
                    ctr -n k8s.io images rm --sync $(ctr -n k8s.io images ls | awk -v digest="$digest" '$3 == digest { print $1 }')"#;
                node.shell(script, &[&self.agent.image()]).await
            }
            LeftoverTaint => taints::set(self.client, &node.name, STRAY_TAINT, true).await.map(drop),
            StorageBroken => {
                let script = r#"for directory; do
                    mkdir -p "$directory" && volumes=$(ls "$directory")
                    mount -t tmpfs -o size=1m fault "$directory"
                    for volume in $volumes; do mkdir "$directory/$volume"; done
                    head -c 1M /dev/zero >"$directory/filler"
                done"#;
                node.shell(script, &volumes::DIRECTORIES).await
            }

            JoinTokenInvalid => worker::expire_token(self.cluster, self.client, &node.name).await,
            ProxyIntercepts => {
                let script = r#"systemd-run --quiet --unit mock-proxy "$1" refuse 127.0.0.1:3128
                    printf 'HTTPS_PROXY=http://ci:made-up-password@127.0.0.1:3128\nNO_PROXY=\n' >>/etc/environment"#;
                node.shell(script, &[PATH_IN_NODE]).await
            }
            // Where a provider that does not know kind's contract might have put it.
            KubeadmConfMissing => node.shell(r#"mv "$1" /etc/kubernetes/kubeadm-config.yaml"#, &[KUBEADM_CONFIG]).await,
            EndpointPinnedToIp => control_plane::pin_clients(self).await,
            Unknown => bail!("`unknown` cannot be caused"),
        }
    }

    async fn undo(&self, code: CauseCode, node: &Node) -> Result<()> {
        use CauseCode::*;
        let calico = self.cni == Cni::Calico;
        match code {
            ApiEndpointUnroutable => control_plane::advertise_again(self).await?,
            DnsDown => control_plane::revive_dns(self).await?,
            CniAgentStalled => calico::signal_felix(node, "CONT").await?,
            CniWrongAddress => calico::detect_address_again(self, node).await?,
            PolicyNotEnforced => calico::stop_allowing(self.client, node).await?,
            PodRangeExhausted if calico => calico::restore_pool(self.client, node).await?,
            PodRangeExhausted => restore(node, code, routed::CONFIG).await?,
            CniBroken if calico => restore(node, code, calico::KUBECONFIG).await?,
            CniBroken => node.shell("[ ! -e /kind/ptp ] || mv /kind/ptp /opt/cni/bin/ptp", &[]).await?,
            // A new pod gets a new hosts file.
            ServiceProxyStale => control_plane::replace_daemon_pod(self.client, "kube-proxy", &node.name).await?,
            KubeletDnsWrong => {
                restore(node, code, KUBELET_CONFIG).await?;
                node.shell(RESTART_KUBELET, &[]).await?;
            }
            ImageUnavailable => self.agent.install(node).await?,
            LeftoverTaint => drop(taints::set(self.client, &node.name, STRAY_TAINT, false).await?),
            StorageBroken => {
                node.shell(
                    r#"for directory; do ! mountpoint -q "$directory" || umount -l "$directory"; done"#,
                    &volumes::DIRECTORIES,
                )
                .await?;
            }
            _ => {}
        }
        node.delete_table(&table(code)).await
    }

    async fn fence_made_up_addresses(&self) -> Result<()> {
        try_join_all(self.cluster.running_nodes().await?.iter().map(fence)).await.map(drop)
    }

    /// Points kube-proxy at an address that nothing holds, and cuts the connection that it has.
    async fn strand_kube_proxy(&self, node: &Node) -> Result<()> {
        self.fence_made_up_addresses().await?;
        let script = r#"echo "198.18.0.2 $1" >>"/proc/$(pgrep -x kube-proxy)/root/etc/hosts"
            ss -Htnp state established dport = :6443 | awk '/"kube-proxy"/ { sub(/.*:/, "", $3); print $3 }'"#;
        let ports = node.run(&["sh", "-ec", script, "sh", &self.cluster.plan.control_plane()]).await?;
        let ports = ports.split_whitespace().collect::<Vec<_>>().join(", ");
        anyhow::ensure!(!ports.is_empty(), "kube-proxy has no connection to the API server");
        node.set_table(
            &table(CauseCode::ServiceProxyStale),
            &chain("input", &format!("tcp sport 6443 tcp dport {{ {ports} }} drop")),
        )
        .await
    }
}

/// Makes every made-up address a dead end on a node, until it restarts.
pub async fn fence(node: &Node) -> Result<()> {
    node.set_table("nodeproof-made-up", &chain("postrouting", &format!(r#"oifname "eth*" ip daddr {MADE_UP} drop"#)))
        .await
}

fn table(code: CauseCode) -> String {
    format!("fault-{code}")
}

/// Comes before the chains of Felix and kube-proxy.
fn chain(hook: &str, rule: &str) -> String {
    format!("chain faulty {{ type filter hook {hook} priority -10; {rule}; }}")
}

/// Changes a file by a sed script, keeping the original for [`restore`]. A script that changes nothing is an error.
async fn edit(node: &Node, code: CauseCode, path: &str, sed: &str) -> Result<()> {
    let script = r#"[ -e "$2" ] || cp -p "$1" "$2"
        cp -p "$2" "$2.new" && sed -i "$3" "$2.new"
        [ "$(cat "$2")" != "$(cat "$2.new")" ] || { echo "$1 is not as expected"; exit 1; }
        cp -p "$2.new" "$1""#;
    node.shell(script, &[path, &original(code), sed]).await
}

async fn restore(node: &Node, code: CauseCode, path: &str) -> Result<()> {
    node.shell(r#"[ ! -e "$2" ] || { cp "$2" "$1" && rm "$2"; }"#, &[path, &original(code)]).await
}

fn original(code: CauseCode) -> String {
    format!("/kind/before-{code}")
}
