//! `kubectl port-forward` reaches a pod on the node.

use std::sync::OnceLock;

use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use nodeproof_agent::{HTTP_PORT, greeting};
use nodeproof_model::{ErrorKind, ProbeError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    api_error::{refusal, said},
    declaration::*,
    poll::patiently,
    skip,
};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::PortForward,
    proves: "port-forward reaches a pod through the API server",
    needs: &[Probe::Kubelet],
    layer: 72,
    advice: "Look at the runtime's log, and at whether the pod's loopback interface is up.",
    paths: &[(&[Path::PortForward], "One HTTP request, which the right pod must answer")],
    optional: &[(&["get", "create"], "", "pods/portforward", Scope::Own)],
    phase: Phase::Alone,
    run: Run::FromPods(|peers| peers.alone(probe)),
    ..USUAL
};

struct Aborted(Portforwarder);

impl Drop for Aborted {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn probe(namespace: &ProbeNamespace, node: &ProbedNode) -> Seen {
    node.needs_exec()?;
    let (pod, refused, api) = (&node.client.name, OnceLock::new(), namespace.api::<Pod>());
    let wanted = greeting(&namespace.identity(pod));
    let attempt = || async {
        match api.portforward(pod, &[HTTP_PORT]).await {
            Ok(forwarder) => ask(Aborted(forwarder), &wanted).await,
            Err(error) if let Some(why) = refusal(&error) => {
                refused.get_or_init(|| why);
                Ok(())
            }
            Err(error) => Err(ErrorKind::Http.error(said(&error))),
        }
    };
    let limit = namespace.options.deadlines.network;
    let polled = patiently(limit, tokio::time::sleep(limit), "nothing came back", attempt).await;
    refused.get().map_or(Ok(()), |why| Err(skip(format!("port-forward is not allowed: {why}"))))?;
    Ok(vec![polled.observe(Path::PortForward, pod, |()| wanted.clone())])
}

async fn ask(mut forwarder: Aborted, wanted: &str) -> Result<(), ProbeError> {
    let ends = forwarder.0.take_stream(HTTP_PORT).zip(forwarder.0.take_error(HTTP_PORT));
    let (mut stream, complaint) = ends.ok_or_else(|| ErrorKind::Io.error("the port was not forwarded"))?;
    let exchange = async {
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await.ok()?;
        let (mut reply, mut stream) = (Vec::new(), stream.take(4096));
        while !reply.ends_with(wanted.as_bytes()) {
            stream.read_buf(&mut reply).await.ok().filter(|length| *length > 0)?;
        }
        Some(())
    };
    tokio::select! {
        biased;
        Some(()) = exchange => Ok(()),
        Some(why) = complaint => Err(ErrorKind::Io.error(format!("{why:.300}"))),
        else => Err(ErrorKind::WrongAnswer.error("the connection closed without the pod's answer")),
    }
}
