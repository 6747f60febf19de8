//! Logs and exec work through the API server, and come from the right pod.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use nodeproof_agent::PodInfo;
use nodeproof_model::{ErrorKind, Observation, ProbeError};
use tokio::time::{Instant, sleep};

use crate::{
    declaration::*,
    harness,
    poll::{patiently, said},
    probed_node::Running,
    session::Session,
};

pub(crate) const PROBE: Declaration = Declaration {
    probe: Probe::Kubelet,
    proves: "logs and exec work through the API server",
    needs: &[Probe::Scheduler],
    layer: 70,
    advice: "Look at the kubelet's journal and its serving certificate.",
    paths: &[(&[Path::Logs, Path::Exec], "Both go through the API server, and must come from the right pod")],
    // A WebSocket begins with GET, and from Kubernetes 1.35 takes `create` as well.
    permissions: &[(&["get", "create"], "", "pods/exec", Scope::Own), (&["get"], "", "pods/log", Scope::Own)],
    ..USUAL
};

/// A node that is not busy starts its pods in less.
const BRISK_START: Duration = Duration::from_secs(8);
/// The deadline is short so that a kubelet out of reach is named soon. One that has answered gets this many of them,
/// which by default outlasts the 30 s after which the API server says that it could not dial.
const ONCE_REACHED: u32 = 4;

/// How many times longer to wait for a node whose pods took so long to start. Exec is much the same work for it.
pub(crate) fn slowness(start: Duration) -> u32 {
    (start.div_duration_f64(BRISK_START).ceil() as u32).max(1)
}

/// Also gives what the agent says of its pod, if exec works.
///
/// A node may get busy at any moment. So silence is no failure until `new_pod` has ended, which is more work for the node.
pub(crate) async fn probe(
    namespace: &ProbeNamespace,
    Running { name: pod, exec: kept, .. }: &Running,
    slowness: u32,
    new_pod: impl Future + Clone,
) -> Seen<(Vec<Observation>, Option<PodInfo>)> {
    let (start, limit) = (Instant::now(), namespace.options.deadlines.kubelet.saturating_mul(slowness));
    let (identity, api, is_reached) = (namespace.identity(pod), namespace.api::<Pod>(), AtomicBool::new(false));
    let overtime = || async {
        new_pod.clone().await;
        if is_reached.load(Relaxed) {
            sleep(limit.saturating_mul(ONCE_REACHED).saturating_sub(start.elapsed())).await;
        }
    };
    let exec = patiently(limit, overtime(), "exec did not answer", || async {
        let session = Session::open(namespace, pod).await?;
        is_reached.store(true, Relaxed);
        expect(&session.pod.identity, &identity).map(|()| session)
    });
    let logs = patiently(limit, overtime(), "the log did not come", || async {
        let log = api.logs(pod, &LogParams::default()).await.map_err(|error| ErrorKind::Http.error(said(&error)))?;
        is_reached.store(true, Relaxed);
        expect(log.trim(), &nodeproof_agent::greeting(&identity))
    });
    let (exec, logs) = tokio::join!(exec, logs);
    if exec.end.as_ref().is_err_and(|error| error.message.contains("usage: nodeproof-agent")) {
        let advice = "it is older than this nodeproof; make it again with `nodeproof agent-image`";
        return Err(harness(&format!("using the image {}", namespace.options.agent_image), advice));
    }
    let seen = vec![
        logs.observe(Path::Logs, pod, |()| "the pod's own line came back".to_owned()),
        exec.observe(Path::Exec, pod, |session| format!("answered by {}", session.pod.identity)),
    ];
    let Ok(session) = exec.end else { return Ok((seen, None)) };
    let info = session.pod.clone();
    kept.keep(session).await;
    Ok((seen, Some(info)))
}

fn expect(found: &str, wanted: &str) -> Result<(), ProbeError> {
    if found == wanted {
        Ok(())
    } else {
        Err(ErrorKind::WrongAnswer.error(format!("got {found:.200?}, not {wanted:?}")))
    }
}
