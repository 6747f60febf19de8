//! The phases that create things: probe pods on every node, then every probe from every node.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, TryFutureExt,
    future::{join_all, ready},
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodeproof_agent::PodInfo;
use nodeproof_model::Outcome;
use tokio::{
    sync::{OnceCell, Semaphore},
    time::Instant,
};

use crate::{
    api_health::ApiHealth,
    channel,
    cluster::Role,
    declaration::*,
    evidence,
    findings::Findings,
    harness, nodes, pods,
    prerequisites::{Stage, await_stage},
    probed_node::Running,
    probes::{self, kubelet, scheduler, service},
    ring::Ring,
    skip,
};

const EXEC_IS_LATE: Duration = Duration::from_secs(3);

pub(crate) struct Round<'a> {
    pub findings: &'a Findings,
    pub services: &'a OnceCell<()>,
    pub namespace: &'a ProbeNamespace,
    /// `None` once the API server has been given up, when all that is left is to say so.
    pub health: Option<&'a ApiHealth>,
}

/// A node that takes part.
#[derive(Clone, Copy)]
struct Member<'a> {
    index: usize,
    name: &'a str,
    role: Role,
}

impl Round<'_> {
    /// Records a finding for everything that was asked, and gives what each node's pods see of themselves.
    pub async fn run(&self, opened: Seen<()>) -> HashMap<String, PodInfo> {
        let cluster = &self.namespace.cluster;
        let all = ready(opened).and_then(|()| cluster.nodes.all("listing nodes")).await;
        let all: Seen<HashMap<_, _>> = all.map(|all| all.into_iter().map(|node| (node.name_any(), node)).collect());
        let [starting, beside] = &[(); 2].map(|()| cluster.options.turns());

        let (mut started, mut own_pods) = (Vec::new(), Vec::new());
        for (index, (name, role)) in cluster.members.iter().enumerate() {
            let member = Member { index, name, role: *role };
            let gone = || harness(&format!("reading node {name}"), "it is gone");
            let node = all.as_ref().map_err(Outcome::clone).and_then(|all| all.get(name).cloned().ok_or_else(gone));
            let up = self.set_up(member, node.clone(), starting).boxed().shared();
            for declared in probes::ALL.iter().filter(|declared| matches!(declared.run, Run::OwnPod(_))) {
                own_pods.push(self.with_own_pod(declared, member, node.clone(), up.clone().map_ok(drop), beside));
            }
            started.push(up);
        }
        let network = async {
            let services = self.services.get_or_init(|| await_stage(self.findings, Stage::Services));
            self.exchange(tokio::join!(join_all(started), services).0).await
        };
        tokio::join!(network, join_all(own_pods)).0
    }

    /// Runs a probe and records it, with these pods as the evidence of a failure.
    async fn attempt(&self, probe: &Declaration, on: (&str, Role), work: impl Future<Output = Seen>, pods: &[String]) {
        let evidence = async {
            let Some(health) = self.health else { return Vec::new() };
            health.confirm().await;
            evidence::named_pods(&self.namespace.cluster.client, &self.namespace.name, pods).await
        };
        self.findings.attempt(probe, on, work, evidence).await;
    }

    /// Runs the probes that are made from the nodes' pods. `started` has an entry for each member.
    async fn exchange(&self, started: Vec<Seen<Arc<ProbedNode>>>) -> HashMap<String, PodInfo> {
        let nodes: Vec<Arc<ProbedNode>> = started.iter().flatten().cloned().collect();
        let (namespace, ring) = (self.namespace, Ring::of(nodes.iter().map(|node| node.role)));
        let (peers, turns) = (Peers { namespace, nodes: &nodes, ring }, &namespace.options.turns());
        let pods: Vec<_> = nodes.iter().map(|node| [node.client.name.clone(), node.server.name.clone()]).collect();
        let mut attempts: Vec<_> = nodes.iter().map(|_| Vec::new()).collect();
        for declared in probes::ALL {
            let Run::FromPods(work) = declared.run else { continue };
            for ((name, role), started) in namespace.cluster.members.iter().zip(&started) {
                if let Err(outcome) = started {
                    self.attempt(declared, (name, *role), ready(Err(outcome.clone())), &[]).await;
                }
            }
            for ((place, node), work) in nodes.iter().enumerate().zip(work(&peers)) {
                attempts[place].push(self.attempt(declared, (&node.name, node.role), work, &pods[place]).boxed());
            }
        }
        let mut each = Vec::new();
        for attempts in attempts {
            each.push(async {
                let _turn = turns.acquire().await;
                join_all(attempts).await;
            });
        }
        join_all(each).await;
        nodes.iter().map(|node| (node.name.clone(), node.info.clone())).collect()
    }

    /// Such a probe counts only if the node's other pods turn out to run.
    async fn with_own_pod(
        &self,
        declared: &Declaration,
        Member { index, name: on, role }: Member<'_>,
        node: Seen<Arc<Node>>,
        up: impl Future<Output = Seen<()>>,
        turns: &Semaphore,
    ) {
        let Run::OwnPod(probe) = declared.run else { return };
        let name = [format!("{}-{index}", declared.probe)];
        let seen = async {
            let (node, _turn) = (node?, turns.acquire().await);
            probe(self.namespace, &name[0], &node).await
        };
        let work = async {
            let (mut up, mut seen) = (pin!(up), pin!(seen));
            tokio::select! {
                biased;
                up = &mut up => ready(up).and_then(|()| seen).await,
                seen = &mut seen => up.await.and(seen),
            }
        };
        self.attempt(declared, (on, role), work, &name).await;
    }

    /// Starts a node's pods and finds a way to talk to them. That is the `scheduler` and `kubelet` probes.
    async fn set_up(&self, member: Member<'_>, node: Seen<Arc<Node>>, turns: &Semaphore) -> Seen<Arc<ProbedNode>> {
        let (Member { index, name, role }, namespace, _turn) = (member, self.namespace, turns.acquire().await);
        let mut names = vec![format!("client-{index}")];
        names.extend((role == Role::Subject).then(|| format!("server-{index}")));
        let (client_name, server_name) = (&names[0], &names[names.len() - 1]);

        let started = async {
            if !namespace.options.wants(Probe::Scheduler) {
                return Err(skip("no probe that needs a pod was asked for"));
            }
            self.findings.obstacle(&scheduler::PROBE, name)?;
            node.as_ref().map_err(Outcome::clone)?;
            // The Service comes first, so that kube-proxy and DNS learn of it while the pods start.
            let service = service::create(namespace, server_name).await;
            let pods = join_all(names.iter().map(|pod| {
                let container = namespace.container(pods::AGENT, pod, &["serve"]);
                let spec = pods::pod(pod, name, &namespace.options.tolerate, vec![container]);
                scheduler::start(
                    namespace,
                    if pod == client_name { spec } else { pods::without_token(spec) },
                    pod,
                    name,
                )
            }));
            let (seen, running): (Vec<_>, Vec<_>) =
                pods.await.into_iter().collect::<Seen<Vec<_>>>()?.into_iter().unzip();
            Ok((seen.concat(), running.into_iter().collect::<Option<Vec<_>>>(), service))
        };
        let start = Instant::now();
        let started = started.await;
        let slowness = kubelet::slowness(start.elapsed());
        self.attempt(&scheduler::PROBE, (name, role), ready(started.clone().map(|(seen, ..)| seen)), &names).await;
        let started = started.and_then(|(_, running, service)| {
            let ends = |running: Vec<Running>| Some((running.first()?.clone(), running.last()?.clone()));
            Ok((running.and_then(ends).ok_or(Outcome::Blocked { by: Probe::Scheduler })?, service))
        });

        let without_exec = namespace.options.skipped(Probe::Kubelet).is_some();
        let published = async {
            let ((_, server), service) = started.clone()?;
            service::published(namespace, service?, &server).await
        };
        // Exec takes long to be found dead, so its substitute sets off as soon as it is late.
        let substitute = async {
            tokio::time::sleep(if without_exec { Duration::ZERO } else { EXEC_IS_LATE * slowness }).await;
            Seen::Ok(channel::one_shot(namespace, name, &[]).await?.pop().map(|reply| reply.pod).unwrap_or_default())
        };
        let substitute = substitute.boxed().shared();
        let answered = async {
            started.as_ref().map_err(Outcome::clone)?;
            let probe = kubelet::probe(namespace, client_name, slowness, substitute.clone());
            Seen::Ok(if without_exec { (Vec::new(), None) } else { probe.await })
        };
        let answered = async {
            let mut answered = pin!(answered);
            tokio::select! {
                biased;
                outcome = &mut answered => outcome,
                _ = substitute.clone() => answered.await,
            }
        };
        let (answered, service) = tokio::join!(answered, published);
        let seen = answered.clone().map(|(seen, _)| seen);
        let greeted = async {
            Ok(match answered?.1 {
                Some(info) => (true, info),
                None => (false, substitute.await?),
            })
        };
        let (greeted, ()) = tokio::join!(greeted, self.attempt(&kubelet::PROBE, (name, role), ready(seen), &names));
        let (((client, server), _), (has_exec, info)) = (started?, greeted?);
        let (name, addresses, batcher) = (name.to_owned(), nodes::addresses(&*node?), Default::default());
        Ok(Arc::new(ProbedNode { name, addresses, role, client, server, has_exec, batcher, info, service }))
    }
}
