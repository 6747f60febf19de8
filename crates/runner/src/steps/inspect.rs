//! Looks from inside our own nodes: while waiting, to cut a hopeless wait short, and after a failure.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::future::join_all;
use nodeproof_model::{Cni, NodeFacts, Path};
use nodeproof_probe::{Options, Report};
use nodeproof_provision::{
    Cluster,
    inspect::{
        evidence,
        reachability::{self, Around},
    },
};
use nodeproof_verify::Access;

use crate::{run::recorder::Recorder, steps::absent::Absent};

/// Longer than a healthy pod takes to start, so that a healthy run rarely pays for a look.
const BETWEEN_LOOKS: Duration = Duration::from_secs(6);
const MOST_NODES_WITH_EVIDENCE: usize = 8;

/// Starts the agent in a node's container, which works even where the node runs no pod.
pub(crate) fn direct_access(cluster: &Cluster) -> Access {
    let engine = cluster.engine.clone();
    Access::Direct(Arc::new(move |name| {
        let node = engine.node(name);
        Box::pin(async move { nodeproof_provision::docker::agent::start_in(&node).await })
    }))
}

pub(crate) struct Inspector<'a> {
    pub recorder: &'a Recorder,
    pub cluster: &'a Cluster,
    pub client: &'a kube::Client,
    pub absent: &'a [Absent],
    pub options: &'a Options,
}

impl Inspector<'_> {
    /// Does `work`, and meanwhile rules out the workers that cannot reach the API Service's endpoint.
    ///
    /// Calico needs that endpoint to start and to set up each pod, and says nothing for a minute without it.
    pub async fn watching<T>(&self, work: impl Future<Output = T>) -> T {
        if self.recorder.environment().cni != Some(Cni::Calico) {
            return work.await;
        }
        tokio::select! {
            outcome = work => outcome,
            never = self.watch() => match never {},
        }
    }

    async fn watch(&self) -> Infallible {
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let endpoints = reachability::api_endpoints(self.client).await.unwrap_or_default();
            join_all(self.options.nodes.iter().map(async |name| {
                let misses = async || {
                    let (mut facts, node) = (NodeFacts::default(), self.cluster.engine.node(name));
                    facts.observations = reachability::from_node(self.cluster, &node, &endpoints, Around::default())
                        .await
                        .unwrap_or_default();
                    facts.misses_api_endpoint()
                };
                if misses().await && misses().await {
                    self.options.ruled_out.insert(name);
                }
            }))
            .await;
        }
    }

    /// If anything went wrong, adds what each node sees to its facts, and stores evidence.
    pub async fn inspect(&self, mut report: Report) -> Report {
        let troubled =
            report.findings.iter().filter(|finding| finding.went_wrong()).map(|finding| finding.node.clone());
        let troubled: BTreeSet<String> = troubled.chain(self.absent.iter().map(|absent| absent.node.clone())).collect();
        if troubled.is_empty() {
            return report;
        }
        let inspect = async {
            let (nodes, ()) = tokio::join!(self.facts(&report), self.collect(troubled));
            Ok(nodes)
        };
        if let Ok(nodes) = self.recorder.step("collect evidence", None, inspect).await {
            report.nodes = nodes;
        }
        report
    }

    /// Healthy nodes are asked too: what they reach tells a node's fault from the cluster's.
    async fn facts(&self, report: &Report) -> Vec<NodeFacts> {
        let endpoints = reachability::api_endpoints(self.client).await.unwrap_or_default();
        let joined = report.nodes.iter().map(|facts| {
            let own = report.findings.iter().filter(|finding| finding.node == facts.name);
            let mut all = own.flat_map(|finding| &finding.observations);
            let pod = all.find(|seen| seen.path == Path::SameNode).and_then(|seen| seen.address);
            (facts.clone(), Around { nodes: &report.nodes, pod })
        });
        let absent = self.absent.iter().map(|absent| {
            let mut facts = NodeFacts::named(&absent.node);
            facts.observations.extend(absent.token.clone());
            (facts, Around::default())
        });
        join_all(joined.chain(absent).map(async |(mut facts, around)| {
            let node = self.cluster.engine.node(&facts.name);
            // A node that cannot be asked leaves its facts unknown.
            let seen = reachability::from_node(self.cluster, &node, &endpoints, around).await;
            facts.observations.extend(seen.unwrap_or_default());
            facts
        }))
        .await
    }

    async fn collect(&self, troubled: BTreeSet<String>) {
        let calico = self.recorder.environment().cni == Some(Cni::Calico);
        let names: BTreeSet<String> =
            troubled.into_iter().take(MOST_NODES_WITH_EVIDENCE).chain([self.cluster.plan.control_plane()]).collect();
        let of_nodes = join_all(names.iter().map(async |name| {
            let node = self.cluster.engine.node(name);
            let of_calico = futures::future::OptionFuture::from(calico.then(|| evidence::of_calico(self.client, name)));
            let (own, of_calico) = tokio::join!(evidence::of_node(&node), of_calico);
            own.into_iter().chain(of_calico)
        }));
        let (of_cluster, of_nodes) = tokio::join!(evidence::of_cluster(self.client), of_nodes);
        self.recorder.collected(&of_cluster.into_iter().chain(of_nodes.into_iter().flatten()).collect::<Vec<_>>());
    }
}
