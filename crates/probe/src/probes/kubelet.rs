//! Logs and exec work through the API server, and come from the right pod.

use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use nodeproof_agent::{PodInfo, Request};
use nodeproof_model::{ErrorKind, Observation, Path, ProbeError};
use tokio::time::timeout;

use crate::{Seen, channel, lab::Lab, poll::until};

/// Also gives what the agent says of its pod, if exec works.
pub(crate) async fn probe(lab: &Lab<'_>, pod: &str) -> Seen<(Vec<Observation>, Option<PodInfo>)> {
    let (limit, identity, api) = (lab.options.deadlines.kubelet, lab.identity(pod), lab.api::<Pod>());
    // Two attempts fit, so that one stalled connection is not a failure.
    let attempt = limit / 2;
    let exec = until(limit, "running exec", || async {
        let info = channel::exec(lab, pod, &Request::default(), attempt).await?.pod;
        expect(&info.identity, &identity)?;
        Ok(info)
    });
    let logs = until(limit, "reading logs", || async {
        let log = timeout(attempt, api.logs(pod, &LogParams::default())).await;
        let log = log.map_err(|_| ErrorKind::ReplyTimeout.error(format!("the log did not come in {attempt:?}")))?;
        let log = log.map_err(|error| ErrorKind::Http.error(error))?;
        Ok(expect(log.trim(), &nodeproof_agent::greeting(&identity))?)
    });
    let (exec, logs) = tokio::try_join!(exec, logs)?;
    let seen = vec![
        logs.observe(Path::Logs, pod, |()| "the pod's own line came back".to_owned()),
        exec.observe(Path::Exec, pod, |info| format!("answered by {}", info.identity)),
    ];
    Ok((seen, exec.end.ok()))
}

fn expect(found: &str, wanted: &str) -> Result<(), ProbeError> {
    if found == wanted {
        Ok(())
    } else {
        Err(ErrorKind::WrongAnswer.error(format!("got {found:.200?}, not {wanted:?}")))
    }
}
