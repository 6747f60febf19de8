//! A connection works, a NetworkPolicy forbids it, and it stops while a control connection goes on.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use nodeproof_agent::{GUARDED_PORT, PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::Protocol;
use serde_json::json;
use tokio::time::Instant;

use crate::{declaration::*, pods::POD_LABEL, poll::millis};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Policy,
    proves: "a NetworkPolicy denies one connection while another still passes",
    needs: &[Probe::Scheduler],
    layer: 130,
    advice: "Look at the log of the CNI's agent, and for a policy that denies too much.",
    paths: &[(
        &[Path::PolicyAllowed, Path::PolicyDenied],
        "A port answers, a NetworkPolicy closes it, and two connections to it fail while another port of the \
             same pod still answers. `elapsedMs` of the second is an upper bound on the time to enforcement. \
             Skipped where the CNI is not known to enforce policy",
    )],
    permissions: &[
        (&["list"], "apps", "daemonsets", Scope::Cluster),
        (&["create"], "networking.k8s.io", "networkpolicies", Scope::Own),
    ],
    applies: |cluster| cluster.daemons.policy.clone(),
    run: Run::FromPods(|peers| peers.each(|place| probe(peers.namespace, &peers.nodes[place]))),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let server = &node.server;
    let guarded = (server.ip, GUARDED_PORT).into();
    let allowed = Check::echo(namespace, Path::PolicyAllowed, node, guarded, Protocol::Tcp, SMALL_PAYLOAD);
    let mut seen = node.run_alone(namespace, vec![allowed]).await?;
    if seen.iter().any(|one| one.error.is_some()) {
        return Ok(seen);
    }

    // The usual port stays open to all: it is the control, and other probes are using it.
    let open = Protocol::BOTH.map(|protocol| json!({ "protocol": protocol.to_string(), "port": PORT }));
    let spec = json!({
        "podSelector": { "matchLabels": { POD_LABEL: server.name } },
        "policyTypes": ["Ingress"],
        "ingress": [{ "ports": open }],
    });
    let created = Instant::now();
    namespace.create::<NetworkPolicy>(json!({ "metadata": { "name": server.name }, "spec": spec })).await?;
    let task = Task::Denied { guarded, control: server.address(), expect: namespace.identity(&server.name) };
    let denied = Check { path: Path::PolicyDenied, target_node: Some(node.name.clone()), task };
    for mut one in node.run_alone(namespace, vec![denied]).await? {
        if let Some(answer) = &mut one.answer {
            // The time to enforcement: the policy was in force when the last attempt began.
            one.elapsed_ms = millis(created.elapsed()).saturating_sub(one.latency_ms.unwrap_or_default() as u64);
            *answer += &format!("; enforced within {} ms", one.elapsed_ms);
        }
        seen.push(one);
    }
    Ok(seen)
}
