//! Logs and exec work through the API server, and come from the right pod.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use nodeproof_agent::{PodInfo, Request};
use nodeproof_model::{ErrorKind, Observation, Path, ProbeError};

use crate::{
    channel,
    lab::Lab,
    poll::{patiently, said},
};

/// A node that is not busy starts its pods in less.
const BRISK_START: Duration = Duration::from_secs(8);

/// How many times longer to wait for a node whose pods took so long to start. Exec is much the same work for it.
pub(crate) fn slowness(start: Duration) -> u32 {
    (start.div_duration_f64(BRISK_START).ceil() as u32).max(1)
}

/// Also gives what the agent says of its pod, if exec works.
pub(crate) async fn probe(lab: &Lab<'_>, pod: &str, slowness: u32) -> (Vec<Observation>, Option<PodInfo>) {
    let limit = lab.options.deadlines.kubelet.saturating_mul(slowness);
    let (identity, api) = (lab.identity(pod), lab.api::<Pod>());
    let silence = |what| ErrorKind::ReplyTimeout.error(format!("{what} in {limit:?}"));
    let exec = patiently(limit, silence("exec did not answer"), || async {
        let info = channel::exec(lab, pod, &Request::default(), limit).await?.pod;
        expect(&info.identity, &identity).map(|()| info)
    });
    let logs = patiently(limit, silence("the log did not come"), || async {
        let log = api.logs(pod, &LogParams::default()).await.map_err(|error| ErrorKind::Http.error(said(&error)))?;
        expect(log.trim(), &nodeproof_agent::greeting(&identity))
    });
    let (exec, logs) = tokio::join!(exec, logs);
    let seen = vec![
        logs.observe(Path::Logs, pod, |()| "the pod's own line came back".to_owned()),
        exec.observe(Path::Exec, pod, |info| format!("answered by {}", info.identity)),
    ];
    (seen, exec.end.ok())
}

fn expect(found: &str, wanted: &str) -> Result<(), ProbeError> {
    if found == wanted {
        Ok(())
    } else {
        Err(ErrorKind::WrongAnswer.error(format!("got {found:.200?}, not {wanted:?}")))
    }
}
