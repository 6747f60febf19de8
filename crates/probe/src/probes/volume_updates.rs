//! A running pod gets a changed ConfigMap, and a new token before the old one expires.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use nodeproof_agent::Task;
use nodeproof_model::{ErrorKind, text};
use serde_json::json;

use super::volumes::{IN_CONFIG_MAP, KEY, TOKEN, TOKEN_SECONDS};
use crate::declaration::*;

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::VolumeUpdates,
    proves: "a running pod gets a changed ConfigMap and, in a soak of ten minutes, a new token",
    needs: &[Probe::Volumes],
    layer: 142,
    advice: "Look at the kubelet's `syncFrequency` and `configMapAndSecretChangeDetectionStrategy`, and its journal.",
    paths: &[
        (
            &[Path::ConfigMap],
            "Under `--soak`. A change arrives. That takes a healthy kubelet up to 90 s, however short the soak",
        ),
        (&[Path::Token], "In a soak of at least 10 minutes, a projected token of that life is replaced"),
    ],
    optional: &[(&["patch"], "", "configmaps", Scope::Own)],
    phase: Phase::Soak,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    node.needs_exec().and(node.prepared(Probe::Volumes))?;
    let (options, life, content) = (&namespace.options, Duration::from_secs(TOKEN_SECONDS), "changed".to_owned());
    namespace.patch_if_allowed::<ConfigMap>(&node.client.name, json!({ "data": { KEY: content } })).await?;
    let changed = vec![Check::new(Path::ConfigMap, Task::Read { path: IN_CONFIG_MAP.to_owned(), content })];
    let renewed = Check::new(Path::Token, Task::Renewed { path: TOKEN.to_owned() });
    let renewed = (options.probing.soak_ms >= Some(1000 * TOKEN_SECONDS)).then_some(renewed).into_iter().collect();
    let (changed, renewed) = tokio::join!(
        node.run_within(options.deadlines.volume_update, namespace, changed),
        node.run_within(life, namespace, renewed),
    );
    let mut seen = [changed?, renewed?].concat();
    for stale in seen.iter_mut().filter(|seen| seen.failed_with(ErrorKind::WrongAnswer)) {
        let waited = text::duration(stale.elapsed_ms);
        stale.error = Some(ErrorKind::Stale.error(format!("the change had not arrived after {waited}")));
    }
    Ok(seen)
}
