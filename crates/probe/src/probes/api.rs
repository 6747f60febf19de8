//! A pod makes an authenticated TLS request to the `kubernetes` Service, by address and by name.

use nodeproof_agent::{Sampling, Task};

use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Api,
    proves: "a pod makes an authenticated TLS request to the API Service",
    needs: &[Probe::ProxyReady, Probe::Scheduler],
    layer: 110,
    advice: "Look at the endpoints of the `kubernetes` Service, and the way to them from the node.",
    paths: &[(
        &[Path::ApiByIp, Path::ApiByName],
        "A SelfSubjectReview over TLS, with the pod's CA and token. The answer must name the pod's account",
    )],
    permissions: &[(&["get"], "", "services", Scope::In("default"))],
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let address = namespace.api_address().await?;
    let user = format!("system:serviceaccount:{}:{}", namespace.name, namespace.account());
    let check = |path, host| Check::new(path, Task::Api { host, port: address.port(), user: user.clone() });
    let by_name = check(Path::ApiByName, node.api_name(namespace));
    // The way to DNS has its own sample.
    let by_ip = check(Path::ApiByIp, address.ip().to_string());
    let by_ip = by_ip.sampled(Sampling { confirm: 100, ..namespace.options.light_sampling() });
    node.run(namespace, vec![by_ip, by_name]).await
}
