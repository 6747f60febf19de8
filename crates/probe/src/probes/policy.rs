//! A connection works, a NetworkPolicy forbids it, and it stops while a control connection goes on.

use k8s_openapi::api::networking::v1::NetworkPolicy;
use nodeproof_agent::{GUARDED_PORT, PORT, SMALL_PAYLOAD, Task};
use nodeproof_model::{Path, Protocol};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    Seen,
    channel::Check,
    lab::{Lab, Station},
    pods::POD_LABEL,
    poll::millis,
};

pub(crate) async fn probe(lab: &Lab<'_>, station: &Station) -> Seen {
    let server = &station.server;
    let guarded = (server.ip, GUARDED_PORT).into();
    let allowed = Check::echo(lab, Path::PolicyAllowed, station, guarded, Protocol::Tcp, SMALL_PAYLOAD);
    let mut seen = station.run_alone(lab, vec![allowed]).await?;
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
    lab.create::<NetworkPolicy>(json!({ "metadata": { "name": server.name }, "spec": spec })).await?;
    let task = Task::Denied { guarded, control: server.address(), expect: lab.identity(&server.name) };
    let denied = Check { path: Path::PolicyDenied, target_node: Some(station.node.clone()), task };
    for mut one in station.run_alone(lab, vec![denied]).await? {
        if let Some(answer) = &mut one.answer {
            // The time to enforcement: the policy was in force when the last attempt began.
            one.elapsed_ms = millis(created.elapsed()).saturating_sub(one.latency_ms.unwrap_or_default() as u64);
            *answer += &format!("; enforced within {} ms", one.elapsed_ms);
        }
        seen.push(one);
    }
    Ok(seen)
}
