//! A running pod gets a changed ConfigMap, and a new token before the old one expires.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use nodeproof_agent::Task;
use nodeproof_model::{ErrorKind, text};
use serde_json::json;
use tokio::time::Instant;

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
            "Under `--soak`. A change arrives at a pod that has settled. That takes a healthy kubelet up to 90 s, however short the soak",
        ),
        (&[Path::Token], "In a soak of at least 10 minutes, a projected token of that life is replaced"),
    ],
    optional: &[(&["patch"], "", "configmaps", Scope::Own)],
    phase: Phase::Soak,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

/// A kubelet also refreshes volumes whenever a pod's state changes, as it does for some seconds after its start.
const SETTLING: Duration = Duration::from_secs(15);

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    node.needs_exec().and(node.prepared(Probe::Volumes))?;
    let renewed = Check::new(Path::Token, Task::Renewed { path: TOKEN.to_owned() });
    let renewed = (namespace.options.probing.soak_ms >= Some(1000 * TOKEN_SECONDS)).then_some(renewed);
    let renewed = node.run_within(Duration::from_secs(TOKEN_SECONDS), namespace, Vec::from_iter(renewed));
    let (changed, renewed) = tokio::try_join!(change(namespace, node), renewed)?;
    Ok([changed, renewed].concat())
}

/// Changes the ConfigMap until a change has failed to arrive, or has arrived at a pod that had settled.
async fn change(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    let start = Instant::now();
    loop {
        let content = format!("changed after {} ms", start.elapsed().as_millis());
        namespace.patch_if_allowed::<ConfigMap>(&node.client.name, json!({ "data": { KEY: content } })).await?;
        let read = Check::new(Path::ConfigMap, Task::Read { path: IN_CONFIG_MAP.to_owned(), content });
        let mut seen = node.run_within(namespace.options.deadlines.volume_update, namespace, vec![read]).await?;
        for stale in seen.iter_mut().filter(|seen| seen.failed_with(ErrorKind::WrongAnswer)) {
            let waited = text::duration(stale.elapsed_ms);
            stale.error = Some(ErrorKind::Stale.error(format!("the change had not arrived after {waited}")));
        }
        if start.elapsed() > SETTLING || seen.iter().any(|seen| !seen.worked()) {
            return Ok(seen);
        }
    }
}
