//! A pod finds what it should in the volumes that the kubelet makes.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use nodeproof_agent::Task;
use serde_json::json;

use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::Volumes,
    proves: "a pod reads ConfigMap, Secret and projected volumes, and writes to an emptyDir",
    needs: &[Probe::Kubelet],
    layer: 122,
    advice: "Look at the pod's events, the kubelet's journal, and the file system under /var/lib/kubelet.",
    paths: &[(
        &[Path::ConfigMap, Path::Secret, Path::Projected, Path::EmptyDir],
        "A pod that is not root reads this round's own content from each, the downward API's from the projected \
             one, and writes to the last",
    )],
    optional: &[(&["create"], "", "configmaps", Scope::Own), (&["create"], "", "secrets", Scope::Own)],
    prepare: Some(|namespace, names| Box::pin(prepare(namespace, &names.client))),
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

pub(super) const KEY: &str = "proof";
pub(super) const IN_CONFIG_MAP: &str = "/volumes/config-map/proof";
pub(super) const TOKEN: &str = "/volumes/projected/token";
/// The least that the API server grants.
pub(super) const TOKEN_SECONDS: u64 = 600;

/// The ConfigMap and the Secret have the pod's name, and hold its identity.
async fn prepare(namespace: &ProbeNamespace, pod: &str) -> Seen<Extras> {
    let (metadata, data) = (json!({ "name": pod }), json!({ KEY: namespace.identity(pod) }));
    let (config_map, secret) = tokio::join!(
        namespace.create_if_allowed::<ConfigMap>(json!({ "metadata": metadata, "data": data })),
        namespace.create_if_allowed::<Secret>(json!({ "metadata": metadata, "stringData": data })),
    );
    config_map.and(secret)?;
    let mut sources =
        vec![json!({ "downwardAPI": { "items": [{ "path": "name", "fieldRef": { "fieldPath": "metadata.name" } }] } })];
    let token = json!({ "serviceAccountToken": { "path": "token", "expirationSeconds": TOKEN_SECONDS } });
    sources.extend(namespace.options.probing.soak_ms.map(|_| token));
    let volumes = vec![
        json!({ "name": "config-map", "configMap": { "name": pod } }),
        json!({ "name": "secret", "secret": { "secretName": pod, "defaultMode": 0o440 } }),
        json!({ "name": "projected", "projected": { "sources": sources } }),
        json!({ "name": "empty-dir", "emptyDir": {} }),
    ];
    let mount = |name: &str| json!({ "name": name, "mountPath": format!("/volumes/{name}") });
    let mounts: Vec<_> = volumes.iter().filter_map(|volume| volume["name"].as_str()).map(mount).collect();
    Ok(Extras { volumes, container: json!({ "volumeMounts": mounts }) })
}

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    node.prepared(PROBE.probe)?;
    let (pod, identity) = (&node.client, namespace.identity(&node.client.name));
    let read = |path: &str, content: &str| Task::Read { path: path.to_owned(), content: content.to_owned() };
    let checks = vec![
        Check::new(Path::ConfigMap, read(IN_CONFIG_MAP, &identity)),
        Check::new(Path::Secret, read("/volumes/secret/proof", &identity)),
        Check::new(Path::Projected, read("/volumes/projected/name", &pod.name)),
    ];
    let mut seen = node.run_in(pod, namespace, checks).await?;
    let write = Task::Write { path: "/volumes/empty-dir/proof".to_owned(), content: identity };
    seen.extend(node.run_in(pod, namespace, vec![Check::new(Path::EmptyDir, write)]).await?);
    Ok(seen)
}
