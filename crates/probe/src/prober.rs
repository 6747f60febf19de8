//! The order of a round: prerequisites once, then pods on every node, then all probes at once.

mod round;

use std::sync::{Mutex, PoisonError};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use nodeproof_model::{CONTROL_PLANE_ROLE, Evidence, Finding, NodeFacts, Outcome, Probe};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::{
    Options, Seen, evidence, facts,
    lab::{Lab, Role},
    prerequisites::{self, Daemons},
    services,
};

/// What a control-plane node is asked: whether its pod runs and resolves names, and what that needs.
const CONTROL_PLANE_PROBES: [Probe; 5] =
    [Probe::NodeReady, Probe::CniReady, Probe::ProxyReady, Probe::Scheduler, Probe::Dns];

/// One round of probes, not yet begun.
pub struct Prober {
    client: Client,
    options: Options,
    listener: Box<dyn Fn(&Finding) + Send + Sync>,
    findings: Mutex<Vec<Finding>>,
}

/// A round whose prerequisites have been awaited. Nothing has been created yet.
pub struct Prepared {
    prober: Prober,
    nodes: Vec<(String, Role)>,
    policy: Seen<()>,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Unless the round was cancelled, one for each node to prove and each probe that was to run,
    /// and a few for one control-plane node.
    pub findings: Vec<Finding>,
    pub nodes: Vec<NodeFacts>,
    pub cancelled: bool,
    /// Says what may be left in the cluster, if cleanup failed.
    pub cleanup_error: Option<String>,
}

impl Report {
    /// Whether the round finished, observed something, and every probe that applies worked.
    pub fn is_clean(&self) -> bool {
        let fine = |finding: &Finding| finding.is_clean() || matches!(finding.outcome, Outcome::Skipped { .. });
        !self.cancelled && self.findings.iter().any(Finding::is_clean) && self.findings.iter().all(fine)
    }
}

impl Prober {
    pub fn new(client: Client, options: Options) -> Self {
        Prober { client, options, listener: Box::new(|_| {}), findings: Mutex::default() }
    }

    /// Has each finding passed to `listener` as soon as it is known.
    #[must_use]
    pub fn on_finding(self, listener: impl Fn(&Finding) + Send + Sync + 'static) -> Self {
        Prober { listener: Box::new(listener), ..self }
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
        let (client, start) = (&self.client, Instant::now());
        let left = || self.options.deadlines.prerequisites.saturating_sub(start.elapsed());
        let (nodes, daemons) = tokio::join!(self.cast(), Daemons::find(client, &self.options.cni));

        let per_node = join_all(nodes.iter().filter(|(_, role)| *role != Role::Peer).map(|(node, role)| {
            let (this, daemons) = (&self, &daemons);
            async move {
                let evidence = || evidence::unready_daemons(client, node);
                let ready = prerequisites::node_ready(client, node, left(), &this.options.ruled_out);
                this.attempt(Probe::NodeReady, node, *role, ready, evidence()).await;
                let daemon = |probe, name: Seen<String>| {
                    let ready = async move {
                        prerequisites::daemon_ready(client, &name?, node, left(), &this.options.ruled_out).await
                    };
                    this.attempt(probe, node, *role, ready, evidence())
                };
                tokio::join!(
                    daemon(Probe::CniReady, daemons.cni.clone()),
                    daemon(Probe::ProxyReady, daemons.proxy.clone())
                );
            }
        }));
        let dns = self.for_cluster(
            Probe::DnsReady,
            prerequisites::dns_ready(client, left()),
            evidence::selected_pods(client, "kube-system", services::DNS_LABEL),
        );
        tokio::join!(per_node, dns);
        // Last, so that a class that is still being installed has had all the time that the rest took.
        self.for_cluster(Probe::StorageClass, prerequisites::default_class(client), async { Vec::new() }).await;
        Prepared { prober: self, nodes, policy: daemons.policy }
    }

    /// The nodes that take part: those to prove, one control-plane node, and the peers that are Ready.
    async fn cast(&self) -> Vec<(String, Role)> {
        let all = facts::nodes(&self.client).await.unwrap_or_default();
        let control_plane = all.iter().find(|node| node.labels().contains_key(CONTROL_PLANE_ROLE));
        let is_peer =
            |node: &&Node| self.options.peers.contains(&node.name_any()) && prerequisites::is_ready(node).is_ok();
        let subjects = self.options.nodes.iter().map(|name| (name.clone(), Role::Subject));
        let others = control_plane.map(|node| (node.name_any(), Role::ControlPlane)).into_iter();
        let others = others.chain(all.iter().filter(is_peer).map(|node| (node.name_any(), Role::Peer)));
        let mut cast: Vec<(String, Role)> = Vec::new();
        for member in subjects.chain(others) {
            if cast.iter().all(|(name, _)| *name != member.0) {
                cast.push(member);
            }
        }
        cast
    }

    fn is_asked(&self, probe: Probe, role: Role) -> bool {
        self.options.wants(probe)
            && (role == Role::Subject || role == Role::ControlPlane && CONTROL_PLANE_PROBES.contains(&probe))
    }

    /// Why a probe cannot be tried on a node, going by what has been found so far.
    fn obstacle(&self, probe: Probe, node: &str) -> Option<Outcome> {
        let findings = self.findings.lock().unwrap_or_else(PoisonError::into_inner);
        probe.needs().iter().find_map(|&need| {
            // The cluster's DNS is recorded under the nodes to prove, and holds for every node.
            let about = |finding: &&Finding| finding.probe == need && (finding.node == node || need == Probe::DnsReady);
            let finding = findings.iter().find(about)?;
            match &finding.outcome {
                Outcome::Observed => (!finding.is_clean()).then_some(Outcome::Blocked { by: need }),
                // A cluster works without an agent or a proxy, but has no storage without a class.
                Outcome::Skipped { .. } if need != Probe::StorageClass => None,
                other => Some(other.clone()),
            }
        })
    }

    /// Runs a probe on a node and records its finding, unless it is not asked or something is in its way.
    async fn attempt(
        &self,
        probe: Probe,
        node: &str,
        role: Role,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) {
        if self.is_asked(probe, role) {
            let seen = match self.obstacle(probe, node) {
                Some(outcome) => Err(outcome),
                None => work.await,
            };
            self.record(conclude(probe, node, seen, evidence).await);
        }
    }

    /// Awaits something once for the whole cluster, and records it under every node to prove.
    async fn for_cluster(
        &self,
        probe: Probe,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) {
        if self.options.wants(probe) {
            let mut finding = conclude(probe, "", work.await, evidence).await;
            for node in &self.options.nodes {
                finding.node.clone_from(node);
                self.record(finding.clone());
            }
        }
    }

    fn record(&self, finding: Finding) {
        (self.listener)(&finding);
        self.findings.lock().unwrap_or_else(PoisonError::into_inner).push(finding);
    }
}

/// Makes a finding, with evidence if anything went wrong.
async fn conclude(probe: Probe, node: &str, seen: Seen, evidence: impl Future<Output = Vec<Evidence>>) -> Finding {
    let finding = match seen {
        Ok(observations) => Finding::observed(probe, node, observations),
        Err(outcome) => Finding::new(probe, node, outcome),
    };
    if finding.went_wrong() {
        return finding.with_evidence(evidence.await);
    }
    finding
}

impl Prepared {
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
        let lab = Lab::new(&self.prober.client, &self.prober.options);
        let so_far = || {
            let findings = self.prober.findings.lock().unwrap_or_else(PoisonError::into_inner).clone();
            Report { findings, ..Report::default() }
        };
        // Opening is not cancelled, or the namespace could appear just after cleanup has looked for it.
        let opened = lab.open().await;
        let round = async {
            let nodes = round::run(&self, &lab, opened).await;
            inspect(Report { nodes, ..so_far() }).await
        };
        let report = cancel.run_until_cancelled(Box::pin(round)).await;
        let report = report.unwrap_or_else(|| Report { cancelled: true, ..so_far() });
        Report { cleanup_error: lab.close().await.err(), ..report }
    }
}

/// Callers must be able to `tokio::spawn` a round.
const _: fn(Prober, &CancellationToken) = |prober, cancel| {
    fn is_send(_: impl Send) {}
    is_send(prober.run(cancel));
};
