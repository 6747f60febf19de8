//! A pod makes an authenticated TLS request to the `kubernetes` Service, by address and by name.

use nodeproof_agent::Task;

use crate::{declaration::*, pods::SERVICE_ACCOUNT};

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
    run: Run::FromPods(|peers| peers.each(|place| probe(peers.namespace, &peers.nodes[place]))),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let address = namespace.api_address().await?;
    let user = format!("system:serviceaccount:{}:{SERVICE_ACCOUNT}", namespace.name);
    let check = |path, host| Check::new(path, Task::Api { host, port: address.port(), user: user.clone() });
    let by_name = check(Path::ApiByName, node.api_name(namespace));
    node.run(namespace, vec![check(Path::ApiByIp, address.ip().to_string()), by_name]).await
}
