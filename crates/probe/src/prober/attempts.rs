//! A round from its namespace to its cleanup, begun again if the API server goes away.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::future::{BoxFuture, join_all};
use kube::ResourceExt;
use nodeproof_agent::PodInfo;
use nodeproof_model::NodeFacts;
use tokio_util::sync::CancellationToken;

use super::{Prepared, Report, round::Round};
use crate::{
    Options, facts, harness,
    lab::Lab,
    leftovers::{self, ATTEMPTS},
    pulse::Pulse,
};

/// Clients that have lost the API server may wait this long before they look again.
const BACKING_OFF: Duration = Duration::from_secs(60);

impl Prepared {
    /// The DaemonSet of the cluster's CNI, if one was found or named.
    pub fn cni(&self) -> Option<&str> {
        self.cni.as_deref()
    }

    /// Runs the probes and cleans up.
    ///
    /// To stop early, cancel the token and go on awaiting: cleanup then runs, with its own deadline.
    /// Dropping the future leaves the namespace behind.
    pub async fn probe(self, cancel: &CancellationToken) -> Report {
        self.probe_and_inspect(cancel, std::future::ready).await
    }

    /// Like [`Prepared::probe`], but passes the report through `inspect` while the probe pods still exist.
    ///
    /// That is the moment to add facts that take a look from elsewhere. Cancelling drops `inspect` too.
    pub async fn probe_and_inspect<F>(self, cancel: &CancellationToken, inspect: impl FnOnce(Report) -> F) -> Report
    where
        F: Future<Output = Report>,
    {
        let (report, cleanup) = self.probe_and_leave(cancel, inspect).await;
        Report { cleanup_error: cleanup.await.err(), ..report }
    }

    /// Like [`Prepared::probe_and_inspect`], but gives the report before the cleanup, which the caller has to await.
    pub async fn probe_and_leave<F, I>(
        self,
        cancel: &CancellationToken,
        inspect: I,
    ) -> (Report, BoxFuture<'static, Result<(), String>>)
    where
        I: FnOnce(Report) -> F,
        F: Future<Output = Report>,
    {
        let (client, limit, mut made) = (self.prober.client.clone(), self.prober.options.deadlines.cleanup, Vec::new());
        let so_far = || Report { findings: self.prober.findings().all.clone(), ..Report::default() };
        let report = match Box::pin(self.until_done(cancel, &mut made)).await {
            Some(pods) => {
                let finish = async { inspect(Report { nodes: self.facts(pods).await, ..so_far() }).await };
                cancel.run_until_cancelled(Box::pin(finish)).await
            }
            None => None,
        };
        let report = report.unwrap_or_else(|| Report { cancelled: true, ..so_far() });
        let cleanup = async move {
            join_all(made.iter().map(|namespace| leftovers::remove(&client, namespace, limit)))
                .await
                .into_iter()
                .collect()
        };
        (report, Box::pin(cleanup))
    }

    /// Notes in `made` every namespace that may exist. Gives `None` if it was cancelled.
    async fn until_done(&self, cancel: &CancellationToken, made: &mut Vec<String>) -> Option<HashMap<String, PodInfo>> {
        let (client, first) = (&self.prober.client, &self.prober.options);
        let later = Options { deadlines: first.deadlines.lengthened(BACKING_OFF), ..first.clone() };
        let mut pulse = cancel.run_until_cancelled(Pulse::take(client)).await?;
        for attempt in 0..ATTEMPTS {
            let options = if attempt == 0 { first } else { &later };
            let lab = Lab::new(client, options, leftovers::name(&options.namespace, attempt));
            // Opening is not cancelled, or the namespace could appear just after cleanup has looked for it.
            let opened = lab.open().await;
            made.push(lab.namespace.clone());
            let round = Round { prepared: self, lab: &lab, pulse: Some(&pulse) };
            tokio::select! {
                biased;
                () = cancel.cancelled() => return None,
                () = pulse.loss() => {}
                pods = Box::pin(round.run(opened)) => return Some(pods),
            }
            match cancel.run_until_cancelled(pulse.recovery(first.deadlines.prerequisites)).await? {
                Some(back) => pulse = back,
                None => break,
            }
            // Its pods would take room from the next attempt's. If this fails, cleanup tries again.
            let _ =
                cancel.run_until_cancelled(leftovers::remove(client, &lab.namespace, first.deadlines.cleanup)).await?;
        }
        let lab = Lab::new(client, first, first.namespace.clone());
        let gone = harness("probing", "the API server went away, and did not come back to stay");
        Some(Box::pin(Round { prepared: self, lab: &lab, pulse: None }.run(Err(gone))).await)
    }

    /// Read at the end, since a fault may have come to light in the meantime.
    async fn facts(&self, mut pods: HashMap<String, PodInfo>) -> Vec<NodeFacts> {
        let members: HashSet<&String> = self.cast.iter().map(|(name, _)| name).collect();
        let mut nodes = self.nodes.last_known();
        nodes.retain(|node| members.contains(&node.name_any()));
        let mut facts = facts::of_nodes(&self.prober.client, &nodes).await;
        for node in &mut facts {
            let is_on_node = |key: &&String| node.taints.iter().any(|taint| taint.starts_with(&format!("{key}:")));
            node.tolerated = self.prober.options.tolerate.iter().filter(is_on_node).cloned().collect();
            node.pod_nameservers = pods.remove(&node.name).map(|pod| pod.nameservers);
        }
        facts
    }
}
