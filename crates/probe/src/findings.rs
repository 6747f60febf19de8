//! The findings of a round so far, and what they keep from being tried.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::BoxFuture;
use nodeproof_model::{Condition, Evidence, Finding, NodeFacts, Outcome, Probe};
use tokio::sync::Semaphore;

use crate::{
    Seen,
    api_health::ApiHealth,
    cluster::{Cluster, Role},
    declaration::Declaration,
    evidence,
    namespace::ProbeNamespace,
    waivers,
};

pub(crate) type Listener = Box<dyn Fn(&Finding) + Send + Sync>;
pub(crate) type OutageListener = Box<dyn Fn(Outage) -> BoxFuture<'static, ()> + Send + Sync>;

/// The API server's absence during a round.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Outage {
    /// All findings so far are withdrawn, but for those of the prerequisites. The round waits.
    Began,
    /// The round is about to begin again, in a new namespace.
    Ended,
}

/// What a round has found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Unless the round was cancelled, one for each node to prove and each probe that was to run,
    /// and a few for one control-plane node.
    pub findings: Vec<Finding>,
    /// What the API tells of the nodes that took part.
    pub nodes: Vec<NodeFacts>,
    /// What the peers saw among themselves. It tells whether a failure between one of them and a node is that node's.
    pub among_peers: Vec<Finding>,
    /// What the round had to do without, such as a peer.
    pub warnings: Vec<Condition>,
    /// How many nodes the cluster has in all.
    pub cluster_size: usize,
    /// Whether the round was cut short by its token.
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

pub(crate) struct Findings {
    pub cluster: Arc<Cluster>,
    listener: Listener,
    /// In their order, and their places in that.
    found: Mutex<Found>,
    /// Bounds the requests for evidence where much has failed.
    explaining: Semaphore,
}

type Found = (Vec<Finding>, HashMap<(Probe, String), usize>);

impl Findings {
    pub fn new(cluster: Cluster, listener: Listener) -> Findings {
        Findings { explaining: cluster.options.turns(), cluster: Arc::new(cluster), listener, found: Mutex::default() }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn so_far(&self) -> Report {
        let all = self.found().0.clone();
        let (mut among_peers, findings): (Vec<_>, _) = all.into_iter().partition(|it| self.cluster.is_peer(&it.node));
        among_peers.retain(|finding| !finding.observations.is_empty());
        let (warnings, cluster_size) = (self.cluster.notices.warnings(), self.cluster.size());
        Report { findings, among_peers, warnings, cluster_size, ..Report::default() }
    }

    /// Forgets what was found with pods.
    pub fn withdraw(&self) {
        let (all, places) = &mut *self.found();
        all.retain(|finding| finding.probe.is_prerequisite());
        *places = all.iter().enumerate().map(|(place, it)| ((it.probe, it.node.clone()), place)).collect();
    }

    /// Or the error that has kept the probe from telling.
    pub fn not_working(&self, probe: Probe, node: &str) -> Seen {
        let (all, places) = &*self.found();
        let Some(finding) = places.get(&(probe, node.to_owned())).map(|place| &all[*place]) else {
            return Ok(Vec::new());
        };
        match &finding.outcome {
            error @ Outcome::Error { .. } => Err(error.clone()),
            _ => Ok(finding.observations.iter().filter(|seen| !seen.worked()).cloned().collect()),
        }
    }

    /// Says why a probe cannot be tried on a node, going by what has been found so far.
    pub fn obstacle(&self, declared: &Declaration, node: &str) -> Seen<()> {
        self.cluster.options.skipped(declared.probe).map_or(Ok(()), Err)?;
        let (all, places) = &*self.found();
        for &need in declared.probe.needs() {
            // What is the whole cluster's is recorded under the nodes to prove, and holds for every node.
            let node =
                self.cluster.options.nodes.first().filter(|_| need.is_cluster_wide()).map_or(node, String::as_str);
            let Some(finding) = places.get(&(need, node.to_owned())).map(|place| &all[*place]) else { continue };
            match &finding.outcome {
                Outcome::Observed if !finding.is_clean() => return Err(Outcome::Blocked { by: need }),
                // A cluster works without an agent or a proxy.
                Outcome::Observed | Outcome::Skipped { .. } => {}
                other => return Err(other.clone()),
            }
        }
        (declared.applies)(&self.cluster)
    }

    /// Runs a probe on a node and records its finding, unless it is not asked or has one already.
    pub async fn attempt(
        &self,
        declared: &Declaration,
        (node, role): (&str, Role),
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) {
        let (probe, is_asked) = (
            declared.probe,
            match role {
                Role::Subject => true,
                Role::ControlPlane => declared.on_control_plane,
                Role::Peer => declared.on_peers,
            },
        );
        if is_asked && self.cluster.options.wants(probe) && !self.found().1.contains_key(&(probe, node.to_owned())) {
            self.record(self.conclude(declared, node, work, evidence).await);
        }
    }

    /// Awaits something once for the whole cluster, and records it under every node to prove.
    pub async fn attempt_once(
        &self,
        declared: &Declaration,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) {
        let mut finding = self.conclude(declared, "", work, evidence).await;
        for (index, node) in self.cluster.options.nodes.iter().enumerate() {
            finding.evidence.retain(|_| index < self.cluster.options.concurrency);
            finding.node.clone_from(node);
            self.record(finding.clone());
        }
    }

    fn record(&self, finding: Finding) {
        if !self.cluster.is_peer(&finding.node) {
            (self.listener)(&finding);
        }
        let (all, places) = &mut *self.found();
        places.insert((finding.probe, finding.node.clone()), all.len());
        all.push(finding);
    }

    /// Makes a finding, with evidence if anything went wrong.
    async fn conclude(
        &self,
        declared: &Declaration,
        node: &str,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) -> Finding {
        let finding = match async {
            self.obstacle(declared, node)?;
            work.await
        }
        .await
        {
            Ok(mut observations) => {
                waivers::apply(&self.cluster, declared, node, &mut observations).await;
                Finding::observed(declared.probe, node, observations)
            }
            Err(outcome) => {
                Finding::new(declared.probe, node, waivers::of_refusal(&self.cluster, declared, node, outcome))
            }
        };
        if finding.went_wrong() {
            let _turn = self.explaining.acquire().await;
            return finding.with_evidence(evidence.await);
        }
        finding
    }
}

/// Records the findings of one attempt at a round.
#[derive(Clone, Copy)]
pub(crate) struct Recorder<'a> {
    pub findings: &'a Findings,
    pub namespace: &'a ProbeNamespace,
    /// `None` once the API server has been given up, when all that is left is to say so.
    pub health: Option<&'a ApiHealth>,
}

impl Recorder<'_> {
    /// Runs a probe and records it, with these pods as the evidence of a failure.
    pub async fn attempt(
        self,
        probe: &Declaration,
        on: (&str, Role),
        work: impl Future<Output = Seen>,
        pods: &[String],
    ) {
        let evidence = async {
            let Some(health) = self.health else { return Vec::new() };
            health.confirm().await;
            evidence::named_pods(&self.namespace.cluster.client, &self.namespace.name, pods).await
        };
        self.findings.attempt(probe, on, work, evidence).await;
    }
}
