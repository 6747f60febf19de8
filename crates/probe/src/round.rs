//! The phases that create things: probe pods on every node, then every probe from every node.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, TryFutureExt,
    future::{join_all, ready},
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodeproof_model::Outcome;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::{Instant, timeout},
};

use crate::{
    cluster::Role,
    declaration::*,
    findings::Recorder,
    harness, peer_choice,
    prerequisites::{Stage, await_stage},
    probes,
    ring::Ring,
    setup::{Member, set_up},
    user_checks,
    waits::Waits,
};

/// The longest, for [`Phase::First`].
const HEAD_START: Duration = Duration::from_millis(400);

pub(crate) struct Round<'a> {
    pub recorder: Recorder<'a>,
    pub services: &'a OnceCell<()>,
}

impl Round<'_> {
    /// Records a finding for everything that was asked, and gives the nodes whose pods run.
    pub async fn run(&self, opened: Seen<()>) -> Vec<Arc<ProbedNode>> {
        let cluster = &self.recorder.namespace.cluster;
        let all = ready(opened).and_then(|()| cluster.nodes.all("listing nodes")).await;
        let all: Seen<HashMap<_, _>> = all.map(|all| all.into_iter().map(|node| (node.name_any(), node)).collect());
        let [starting, beside] = &[(); 2].map(|()| cluster.options.turns());

        let services = self.await_prerequisites().boxed().shared();
        self.recorder.namespace.options.waits.iter().for_each(Waits::begin);

        let (mut started, mut own_pods, mut alone) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (name, role)) in cluster.members.iter().enumerate() {
            let member = Member { index, name, role: *role };
            let gone = || harness(&format!("reading node {name}"), "it is gone");
            let node = all.as_ref().map_err(Outcome::clone).and_then(|all| all.get(name).cloned().ok_or_else(gone));
            let up = self.set_up_in_turn(member, node.clone(), starting).boxed().shared();
            own_pods.push(self.with_own_pods(member, node, up.clone().map_ok(drop).boxed().shared(), beside));
            if *role == Role::Subject && cluster.options.is_small() {
                alone.push(self.alone(up.clone(), services.clone()));
            }
            started.push(up);
        }
        let alone = join_all(alone).map(drop).boxed().shared();
        let opened_for_pods = all.is_ok() && cluster.options.wants(Probe::Scheduler);
        let network = async {
            let candidates =
                started.split_off(cluster.members.iter().take_while(|(_, role)| *role != Role::Peer).count());
            let has_witness = cluster.members.iter().any(|(_, role)| *role == Role::ControlPlane);
            let witness = started.last().filter(|_| has_witness).cloned();
            let candidates = if opened_for_pods { candidates } else { Vec::new() };
            let peers = peer_choice::choose(self.recorder.namespace, witness, candidates);
            let (started, peers, _) = tokio::join!(join_all(started), peers, services);
            self.exchange(started, peers, alone.clone()).await
        };
        tokio::join!(network, join_all(own_pods), alone.clone()).0
    }

    /// Those that were not awaited before the round.
    async fn await_prerequisites(&self) {
        let Recorder { findings, namespace, .. } = self.recorder;
        await_stage(findings, Stage::Nodes).await;
        let _ = namespace.nodes_awaited_at.set(Instant::now());
        self.services.get_or_init(|| await_stage(findings, Stage::Services)).await;
    }

    async fn set_up_in_turn(&self, on: Member<'_>, node: Seen<Arc<Node>>, turns: &Semaphore) -> Seen<Arc<ProbedNode>> {
        let _turn = turns.acquire().await;
        let node = set_up(self.recorder, on, node).await?;
        self.recorder.namespace.options.waits.iter().for_each(|waits| waits.take_in(node.owned_addresses()));
        Ok(node)
    }

    fn due<'d>(&self, phase: Phase, users: &'d [Declaration]) -> Vec<&'d Declaration> {
        let is_due = |it: &&Declaration| it.phase == phase && self.recorder.namespace.options.wants(it.probe);
        probes::ALL.iter().chain(users).filter(is_due).collect()
    }

    /// Runs the probes that take no other node, once this one's pods run.
    async fn alone(&self, up: impl Future<Output = Seen<Arc<ProbedNode>>>, services: impl Future) {
        let (Ok(node), _) = tokio::join!(up, services) else { return };
        let (namespace, ring) = (self.recorder.namespace, Ring::of([node.role].into_iter()));
        let peers = Peers { namespace, broken_links: &|_| Ok(Vec::new()), nodes: std::slice::from_ref(&node), ring };
        let first = async {
            let _at_the_latest = node.under_way.drop_guard_ref();
            self.in_phase(&self.due(Phase::First, &[]), &peers, &[], false).await;
        };
        let rest = async {
            let _ = timeout(HEAD_START, node.under_way.cancelled()).await;
            node.under_way.cancel();
            self.in_phase(&self.due(Phase::Alone, &[]), &peers, &[], false).await;
        };
        tokio::join!(first, rest);
    }

    /// Runs the probes that are made from the nodes' pods. `started` has an entry for each member but the peers.
    ///
    /// `alone` ends when the nodes of a small cluster have done what takes no other node.
    async fn exchange(
        &self,
        started: Vec<Seen<Arc<ProbedNode>>>,
        peers: Vec<Arc<ProbedNode>>,
        alone: impl Future + Clone,
    ) -> Vec<Arc<ProbedNode>> {
        let Recorder { namespace, findings, .. } = self.recorder;
        let nodes: Vec<Arc<ProbedNode>> = started.iter().flatten().cloned().chain(peers).collect();
        let broken_links = &|node: &str| findings.not_working(Probe::PodNetwork, node);
        let peers =
            Peers { namespace, broken_links, nodes: &nodes, ring: Ring::of(nodes.iter().map(|node| node.role)) };
        let others = Vec::from_iter(nodes.iter().filter(|node| node.role != Role::Subject).cloned());
        let others = Peers { nodes: &others, ring: Ring::of(others.iter().map(|node| node.role)), ..peers };
        let users: Vec<Declaration> = namespace.options.probing.checks.iter().map(user_checks::declare).collect();
        let [first, own, mut requests, transfers, soak] =
            [Phase::First, Phase::Alone, Phase::Requests, Phase::Transfers, Phase::Soak].map(|it| self.due(it, &users));
        let own = [first, own].concat();
        if namespace.options.is_small() {
            // What is left of these is to say why some nodes could not try them.
            self.in_phase(&own, &Peers { nodes: &[], ring: Ring::of([].into_iter()), ..peers }, &started, false).await;
            join_all(nodes.iter().filter(|it| it.role == Role::Subject).map(|it| it.under_way.cancelled())).await;
        } else {
            requests.extend(own);
        }
        for due in [requests, transfers, soak] {
            let of_peers = self.in_phase(&due, &others, &[], true);
            tokio::join!(self.in_phase(&due, &peers, &started, false), of_peers, alone.clone());
        }
        nodes.clone()
    }

    /// Runs the probes of the peers, or else those of all other nodes.
    async fn in_phase(
        &self,
        probes: &[&Declaration],
        peers: &Peers<'_>,
        started: &[Seen<Arc<ProbedNode>>],
        of_peers: bool,
    ) {
        let (recorder, namespace) = (self.recorder, peers.namespace);
        let mut attempts: Vec<_> = peers.nodes.iter().map(|_| Vec::new()).collect();
        for declared in probes {
            let user_s = namespace.options.probing.check(declared.probe);
            let work = match (&declared.run, user_s) {
                (Run::FromPods(work), _) => work(peers),
                (Run::UserCheck, Some(check)) => {
                    peers.alone(|namespace, node| user_checks::run(namespace, node, check))
                }
                _ => continue,
            };
            for ((name, role), started) in namespace.cluster.members.iter().zip(started) {
                if let Err(outcome) = started {
                    recorder.attempt(declared, (name, *role), ready(Err(outcome.clone())), &[]).await;
                }
            }
            for ((place, node), work) in peers.nodes.iter().enumerate().zip(work) {
                if (node.role == Role::Peer) != of_peers {
                    continue;
                }
                let own = user_s.and_then(|check| user_checks::pod_name(namespace, check, node));
                let pods = own.map_or_else(|| vec![node.client.name.clone(), node.server.name.clone()], |it| vec![it]);
                let attempt = async move { recorder.attempt(declared, (&node.name, node.role), work, &pods).await };
                attempts[place].push(attempt.boxed());
            }
        }
        let (turns, mut each) = (&namespace.options.turns(), Vec::new());
        for (node, attempts) in peers.nodes.iter().zip(attempts) {
            each.push(async move {
                let _turn = (turns.acquire().await, node.client.exec.hold(), node.server.exec.hold());
                join_all(attempts).await;
            });
        }
        join_all(each).await;
    }

    /// Such probes follow one another, and count only if the node's other pods turn out to run.
    async fn with_own_pods(
        &self,
        Member { index, name, role }: Member<'_>,
        node: Seen<Arc<Node>>,
        up: impl Future<Output = Seen<()>> + Clone,
        turns: &Semaphore,
    ) {
        let (_turn, mut pods) = (if role == Role::Subject { turns.acquire().await.ok() } else { None }, Vec::new());
        for declared in probes::ALL {
            let Run::OwnPod(probe) = declared.run else { continue };
            pods.push(self.recorder.namespace.own_pod(declared.probe, index));
            let seen = async { probe(self.recorder.namespace, index, node.as_ref().map_err(Outcome::clone)?).await };
            let work = async {
                let (mut up, mut seen) = (pin!(up.clone()), pin!(seen));
                tokio::select! {
                    biased;
                    up = &mut up => ready(up).and_then(|()| seen).await,
                    // A probe that does not apply does not hold up the next.
                    seen = &mut seen => if matches!(seen, Err(Outcome::Skipped { .. })) { seen } else { up.await.and(seen) },
                }
            };
            self.recorder.attempt(declared, (name, role), work, &pods).await;
        }
    }
}
