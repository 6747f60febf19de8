//! Connections work, a NetworkPolicy forbids them, and they stop while control connections go on.

use futures::future::try_join_all;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use nodeproof_agent::{GUARDED_PORT, PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::Protocol;
use serde_json::json;
use tokio::time::Instant;

use crate::{declaration::*, pods::POD_LABEL, poll::millis, probed_node::Running};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Policy,
    proves: "a NetworkPolicy denies connections into and out of a pod, while others still pass",
    needs: &[Probe::Scheduler],
    layer: 130,
    advice: "Look at the log of the CNI's agent, and for a policy that denies too much.",
    paths: &[
        (
            &[Path::PolicyAllowed, Path::PolicyDenied],
            "A port answers, a NetworkPolicy closes it, and 20 connections to it fail while 20 to another port of the \
                 same pod lose nothing. `elapsedMs` of a denial is an upper bound on the time to enforcement. \
                 Skipped where the CNI is not known to enforce policy",
        ),
        (&[Path::PolicyCrossNode], "The same from the pods of two partners"),
        (&[Path::PolicyEgress], "The same out of the pod, to two partners. Left out without exec"),
    ],
    permissions: &[
        (&["list"], "apps", "daemonsets", Scope::Cluster),
        (&["create"], "networking.k8s.io", "networkpolicies", Scope::Own),
    ],
    applies: |cluster| cluster.daemons.policy.clone(),
    run: Run::FromPods(|peers| peers.each(|place| probe(peers, place))),
    ..USUAL
};

/// A connection that the policy is to forbid.
struct Way<'a> {
    denial: Path,
    from: &'a ProbedNode,
    to: (&'a ProbedNode, &'a Running),
}

impl Way<'_> {
    async fn run(&self, namespace: &ProbeNamespace, check: Check) -> Seen {
        let checks = vec![check.to(&self.to.0.name)];
        match self.denial {
            Path::PolicyEgress => self.from.run_in(&self.from.server, namespace, checks).await,
            _ => self.from.run(namespace, checks).await,
        }
    }

    async fn allowed(&self, namespace: &ProbeNamespace) -> Seen {
        let (pod, port) = (self.to.1, GUARDED_PORT);
        let to = ((pod.ip, port).into(), Protocol::Tcp);
        self.run(namespace, Check::echo(namespace, Path::PolicyAllowed, &pod.name, to, SMALL_PAYLOAD)).await
    }

    async fn denied(&self, namespace: &ProbeNamespace, since: Instant) -> Seen {
        let (host, control) = (self.to.1.ip.to_string(), self.to.1.control(namespace));
        let task = Task::Denied { host, port: GUARDED_PORT, patience_ms: 0, control };
        let mut seen = self.run(namespace, Check::new(self.denial, task)).await?;
        for one in &mut seen {
            if let Some(answer) = &mut one.answer {
                // The time to enforcement: the policy was in force when the last attempt began.
                one.elapsed_ms = millis(since.elapsed()).saturating_sub(one.latency_ms.unwrap_or_default() as u64);
                *answer += &format!("; enforced within {} ms", one.elapsed_ms);
            }
        }
        Ok(seen)
    }
}

async fn probe(peers: &Peers<'_>, place: usize) -> Seen {
    let (namespace, node) = (peers.namespace, &*peers.nodes[place]);
    let (server, mut others) = (&node.server, peers.two(place).collect::<Vec<_>>());
    let inward = |denial, from| Way { denial, from, to: (node, server) };
    let mut ways = vec![inward(Path::PolicyDenied, node)];
    ways.extend(others.iter().map(|other| inward(Path::PolicyCrossNode, other)));
    others.extend(others.is_empty().then_some(node));
    // No policy is on a client pod, so what stops these is the one on this node.
    let outward = others.iter().map(|other| Way { denial: Path::PolicyEgress, from: node, to: (other, &other.client) });
    ways.extend(outward.filter(|_| node.has_exec));

    let seen = try_join_all(ways.iter().map(|way| way.allowed(namespace))).await?.concat();
    let open: Vec<&Way> = ways.iter().zip(&seen).filter(|(_, seen)| seen.worked()).map(|(way, _)| way).collect();
    if open.is_empty() {
        return Ok(seen);
    }
    // The usual port stays open to all: it is the control, and other probes are using it.
    let ports = json!([{ "ports": Protocol::BOTH.map(|it| json!({ "protocol": it.to_string(), "port": PORT })) }]);
    let selector = json!({ "matchLabels": { POD_LABEL: server.name } });
    let spec =
        json!({ "podSelector": selector, "policyTypes": ["Ingress", "Egress"], "ingress": ports, "egress": ports });
    let created = Instant::now();
    namespace.create::<NetworkPolicy>(json!({ "metadata": { "name": server.name }, "spec": spec })).await?;
    let denials = try_join_all(open.iter().map(|way| way.denied(namespace, created))).await?;
    Ok([seen, denials.concat()].concat())
}
