//! The order of a round: prerequisites once, then pods on every node, then all probes at once.

mod attempts;
mod round;

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, OnceLock, PoisonError},
    time::Duration,
};

use futures::{
    TryFutureExt,
    future::{join_all, ready},
};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt};
use nodeproof_model::{Evidence, Finding, NodeFacts, Outcome, Probe};
use tokio::{
    sync::{OnceCell, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use crate::{
    Options, Seen,
    daemons::{Daemon, Daemons},
    evidence, harness,
    lab::Role,
    mirror::Mirror,
    nodes, prerequisites,
    probes::storage::Supply,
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
    findings: Mutex<Findings>,
    /// Bounds the requests for evidence where much has failed.
    explaining: Semaphore,
}

#[derive(Default)]
struct Findings {
    all: Vec<Finding>,
    places: HashMap<(Probe, String), usize>,
}

/// A round whose prerequisites have been awaited. Nothing has been created yet.
pub struct Prepared {
    prober: Prober,
    nodes: Mirror<Node>,
    cast: Vec<(String, Role)>,
    cni: Option<String>,
    policy: Seen<()>,
    supply: Seen<Supply>,
    proxy: Seen<Daemon>,
    began: Instant,
    /// Set once all prerequisites have been awaited.
    has_dns_service: OnceCell<bool>,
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

impl Prober {
    /// Sends no request yet.
    pub fn new(client: Client, mut options: Options) -> Self {
        options.settle_namespace();
        let explaining = options.turns();
        Prober { client, options, listener: Box::new(|_| {}), findings: Mutex::default(), explaining }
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
        let prepared = self.await_nodes().await;
        prepared.await_services().await;
        // Last, so that a class that is still being installed has had all the time that the rest took.
        prepared.with_supply().await
    }

    /// Like [`Prober::prepare`], but awaits only what pods need to start. kube-proxy and DNS are awaited while they do.
    pub async fn prepare_briefly(self) -> Prepared {
        self.await_nodes().await.with_supply().await
    }

    async fn await_nodes(self) -> Prepared {
        let began = Instant::now();
        let nodes = Mirror::new(Api::<Node>::all(self.client.clone()), "", ResourceExt::name_any);
        let (cast, Daemons { cni, proxy, policy }) =
            tokio::join!(self.cast(&nodes), Daemons::find(&self.client, &self.options));
        let (name, supply) = (cni.as_ref().ok().map(|daemon| daemon.name.clone()), Err(crate::skip("not asked for")));
        let has_dns_service = OnceCell::new();
        let prepared = Prepared { prober: self, nodes, cast, cni: name, policy, supply, proxy, began, has_dns_service };
        prepared.await_daemon(Probe::CniReady, &cni).await;
        prepared
    }

    /// The nodes that take part: those to prove, one control-plane node, and the peers that are Ready.
    async fn cast(&self, nodes: &Mirror<Node>) -> Vec<(String, Role)> {
        let (all, options) = (nodes.all("listing nodes").await.unwrap_or_default(), &self.options);
        let subjects = options.nodes.iter().map(|name| (name.clone(), Role::Subject));
        let witness = all.iter().filter(|node| nodes::is_control_plane(node)).find(|node| {
            !options.nodes.contains(&node.name_any())
                && (options.promised || nodes::can_be_peer(node, &options.tolerate))
        });
        let peers = all.iter().filter(|node| options.peers.contains(&node.name_any()) && nodes::is_ready(node).is_ok());
        let others = witness.map(|node| (node.name_any(), Role::ControlPlane)).into_iter();
        let mut named = HashSet::new();
        let members = subjects.chain(others).chain(peers.map(|node| (node.name_any(), Role::Peer)));
        members.filter(|(name, _)| named.insert(name.clone())).collect()
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn is_asked(&self, probe: Probe, role: Role) -> bool {
        self.options.wants(probe)
            && (role == Role::Subject || role == Role::ControlPlane && CONTROL_PLANE_PROBES.contains(&probe))
    }

    /// Why a probe cannot be tried on a node, going by what has been found so far.
    fn obstacle(&self, probe: Probe, node: &str) -> Option<Outcome> {
        if let Some(skipped) = self.options.skipped(probe) {
            return Some(skipped);
        }
        let findings = self.findings();
        probe.needs().iter().find_map(|&need| {
            // The cluster's DNS is recorded under the nodes to prove, and holds for every node.
            let node = if need == Probe::DnsReady { self.options.nodes.first()? } else { node };
            let finding = &findings.all[*findings.places.get(&(need, node.to_owned()))?];
            match &finding.outcome {
                Outcome::Observed => (!finding.is_clean()).then_some(Outcome::Blocked { by: need }),
                // A cluster works without an agent or a proxy, but has no storage without a class.
                Outcome::Skipped { .. } if need != Probe::StorageClass => None,
                other => Some(other.clone()),
            }
        })
    }

    /// Runs a probe on a node and records its finding, unless it is not asked or has one already.
    async fn attempt(
        &self,
        probe: Probe,
        node: &str,
        role: Role,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) {
        if self.is_asked(probe, role) && !self.findings().places.contains_key(&(probe, node.to_owned())) {
            let seen = match self.obstacle(probe, node) {
                Some(outcome) => Err(outcome),
                None => work.await,
            };
            self.record(self.conclude(probe, node, seen, evidence).await);
        }
    }

    /// Awaits something once for the whole cluster, and records it under every node to prove. Gives whether it applies.
    async fn for_cluster(
        &self,
        probe: Probe,
        work: impl Future<Output = Seen>,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) -> bool {
        if !self.options.wants(probe) {
            return false;
        }
        let seen = ready(self.options.skipped(probe).map_or(Ok(()), Err)).and_then(|()| work).await;
        let mut finding = self.conclude(probe, "", seen, evidence).await;
        for (index, node) in self.options.nodes.iter().enumerate() {
            finding.node.clone_from(node);
            if index == self.options.concurrency {
                finding.evidence.clear();
            }
            self.record(finding.clone());
        }
        !matches!(finding.outcome, Outcome::Skipped { .. })
    }

    fn record(&self, finding: Finding) {
        (self.listener)(&finding);
        let Findings { all, places } = &mut *self.findings();
        places.insert((finding.probe, finding.node.clone()), all.len());
        all.push(finding);
    }

    /// Makes a finding, with evidence if anything went wrong.
    async fn conclude(
        &self,
        probe: Probe,
        node: &str,
        seen: Seen,
        evidence: impl Future<Output = Vec<Evidence>>,
    ) -> Finding {
        let finding = match seen {
            Ok(observations) => Finding::observed(probe, node, observations),
            Err(outcome) => Finding::new(probe, node, outcome),
        };
        if finding.went_wrong() {
            let _turn = self.explaining.acquire().await;
            return finding.with_evidence(evidence.await);
        }
        finding
    }
}

impl Prepared {
    fn time_left(&self) -> Duration {
        self.prober.options.deadlines.prerequisites.saturating_sub(self.began.elapsed())
    }

    /// On each node that gets findings, awaits the node itself and then a DaemonSet's pod.
    async fn await_daemon(&self, probe: Probe, daemon: &Seen<Daemon>) {
        let (prober @ Prober { client, options, .. }, nodes) = (&self.prober, &self.nodes);
        let pods = &OnceLock::new();
        let each = self.cast.iter().filter(|(_, role)| *role != Role::Peer).map(|(name, role)| async move {
            let evidence = || evidence::unready_daemons(client, name);
            let is_ready = prerequisites::node_ready(nodes, name, self.time_left(), options);
            prober.attempt(Probe::NodeReady, name, *role, is_ready, evidence()).await;
            let is_ready = async {
                let daemon = daemon.as_ref().map_err(Outcome::clone)?;
                let node = nodes.until(self.time_left(), "reading the node", || nodes.created(name)).await?.end;
                let node = node.ok().flatten().ok_or_else(|| harness("reading the node", "it is gone"))?;
                daemon.ready(pods.get_or_init(|| daemon.pods(client)), node, self.time_left(), options).await
            };
            prober.attempt(probe, name, *role, is_ready, evidence()).await;
        });
        join_all(each).await;
    }

    /// Awaits kube-proxy and DNS, once. Gives whether the cluster has a DNS Service.
    async fn await_services(&self) -> bool {
        let Prober { client, options, .. } = &self.prober;
        let wait = || async {
            let dns = self.prober.for_cluster(
                Probe::DnsReady,
                prerequisites::dns_ready(client, self.time_left(), options.promised),
                evidence::selected_pods(client, "kube-system", services::DNS_LABEL),
            );
            tokio::join!(dns, self.await_daemon(Probe::ProxyReady, &self.proxy)).0
        };
        *self.has_dns_service.get_or_init(wait).await
    }

    async fn with_supply(mut self) -> Prepared {
        let Prober { client, options, .. } = &self.prober;
        if options.wants(Probe::StorageClass) {
            let class = ready(options.skipped(Probe::StorageClass).map_or(Ok(()), Err));
            let class = class.and_then(|()| prerequisites::default_class(client));
            self.supply = class.and_then(|class| Supply::of(client, class, options.promised)).await;
            let seen = self.supply.as_ref().map(|supply| vec![supply.observe()]).map_err(Outcome::clone);
            self.prober.for_cluster(Probe::StorageClass, ready(seen), ready(Vec::new())).await;
        }
        self
    }
}

/// Callers must be able to `tokio::spawn` a round.
const _: fn(Prober, &CancellationToken) = |prober, cancel| {
    fn is_send(_: impl Send) {}
    is_send(prober.run(cancel));
};
