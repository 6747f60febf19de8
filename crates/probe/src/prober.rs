//! A round before it has created anything.

use kube::Client;
use nodeproof_model::Finding;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::{
    Options, Prepared, Report,
    cluster::Cluster,
    findings::{Findings, Listener, Outage, OutageListener},
    notices::{Notices, WaitListener},
    prerequisites::{Stage, await_nodes_briefly, await_stage},
};

/// One round of probes, not yet begun.
pub struct Prober {
    client: Client,
    options: Options,
    listener: Listener,
    on_outage: OutageListener,
    on_wait: WaitListener,
}

impl Prober {
    /// Sends no request yet.
    pub fn new(client: Client, mut options: Options) -> Self {
        options.settle_namespace();
        let on_outage: OutageListener = Box::new(|_| Box::pin(async {}));
        Prober { client, options, listener: Box::new(|_| {}), on_outage, on_wait: Box::new(|_, _| {}) }
    }

    /// Has each finding passed to `listener` as soon as it is known. After an [`Outage`] some come again, and the last counts.
    #[must_use]
    pub fn on_finding(self, listener: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        Prober { listener: Box::new(listener), ..self }
    }

    /// Tells `listener` when the API server goes and comes back, and awaits what it gives before going on.
    #[must_use]
    pub fn on_outage<F>(self, listener: impl Fn(Outage) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Prober { on_outage: Box::new(move |outage| Box::pin(listener(outage))), ..self }
    }

    /// Tells `listener` of each wait that lasts: on which node, and words that complete "waiting for".
    #[must_use]
    pub fn on_wait(self, listener: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        Prober { on_wait: Box::new(listener), ..self }
    }

    /// Does [`Prober::prepare`] and then [`Prepared::probe`].
    pub async fn run(self, cancel: &CancellationToken) -> Report {
        match cancel.run_until_cancelled(self.prepare()).await {
            Some(prepared) => prepared.probe(cancel).await,
            None => Report { cancelled: true, ..Report::default() },
        }
    }

    /// Awaits the prerequisites. It only reads, so the future may be dropped at any time.
    pub async fn prepare(self) -> Prepared {
        self.await_stages(false).await
    }

    /// Like [`Prober::prepare`], but awaits only what pods need to start. kube-proxy and DNS are awaited while they do,
    /// and so is the readiness of a calico-node that has just started.
    pub async fn prepare_briefly(self) -> Prepared {
        self.await_stages(true).await
    }

    async fn await_stages(self, briefly: bool) -> Prepared {
        let findings =
            Findings::new(Cluster::read(self.client, self.options, Notices::new(self.on_wait)).await, self.listener);
        if briefly {
            await_nodes_briefly(&findings).await;
        } else {
            await_stage(&findings, Stage::Nodes).await;
            await_stage(&findings, Stage::Services).await;
        }
        await_stage(&findings, Stage::Cluster).await;
        let services = OnceCell::new_with((!briefly).then_some(()));
        Prepared { findings, services, on_outage: self.on_outage, resend: Default::default() }
    }
}

/// Callers must be able to `tokio::spawn` a round.
const _: fn(Prober, &CancellationToken) = |prober, cancel| {
    fn is_send(_: impl Send) {}
    is_send(prober.run(cancel));
};
