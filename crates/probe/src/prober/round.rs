//! The phases that create things: a station on every node, then every probe from every station.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all, ready},
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodeproof_agent::PodInfo;
use nodeproof_model::{Outcome, Probe};
use tokio::{sync::Semaphore, time::Instant};

use super::Prepared;
use crate::{
    Seen,
    channel::Channel,
    evidence, harness,
    lab::{Lab, Role, Running, Station},
    nodes, one_shot, pods,
    probes::{api, dns, kubelet, pod_network::Mesh, policy, scheduler, service, storage},
    pulse::Pulse,
    ring::Ring,
    services, skip,
};

/// The probes that are run from a station, once all stations are up.
const FROM_STATIONS: [Probe; 5] = [Probe::Api, Probe::Dns, Probe::PodNetwork, Probe::Service, Probe::Policy];

const EXEC_IS_LATE: Duration = Duration::from_secs(3);

pub(super) struct Round<'a> {
    pub prepared: &'a Prepared,
    pub lab: &'a Lab<'a>,
    /// `None` once the API server has been given up, when all that is left is to say so.
    pub pulse: Option<&'a Pulse>,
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
        let all = ready(opened).and_then(|()| self.prepared.nodes.all("listing nodes")).await;
        let all: Seen<HashMap<_, _>> = all.map(|all| all.into_iter().map(|node| (node.name_any(), node)).collect());
        let turns = || self.lab.options.turns();
        let (starting, storing, probing) = (&turns(), &turns(), &turns());

        let (mut stations, mut volumes) = (Vec::new(), Vec::new());
        for (index, (name, role)) in self.prepared.cast.iter().enumerate() {
            let member = Member { index, name, role: *role };
            let gone = || harness(&format!("reading node {name}"), "it is gone");
            let node = all.as_ref().map_err(Outcome::clone).and_then(|all| all.get(name).cloned().ok_or_else(gone));
            let station = self.station(member, node.clone(), starting).boxed().shared();
            volumes.push(self.storage(member, node, station.clone().map_ok(drop), storing));
            stations.push(station);
        }
        let network = async {
            let (stations, has_dns_service) = tokio::join!(join_all(stations), self.prepared.await_services());
            for ((name, role), station) in self.prepared.cast.iter().zip(&stations) {
                for probe in FROM_STATIONS.into_iter().filter(|_| station.is_err()) {
                    let applies = if probe == Probe::Policy { self.prepared.policy.clone() } else { Ok(()) };
                    self.attempt(probe, name, *role, ready(applies.and(station.clone()).map(|_| Vec::new())), &[])
                        .await;
                }
            }
            let stations: Vec<Arc<Station>> = stations.into_iter().flatten().collect();
            let ring = Ring::of(stations.iter().map(|station| station.role));
            let (mesh, servers) = (Mesh::new(self.lab, &stations, &ring), dns::Servers::new(has_dns_service));
            let each = (0..stations.len()).map(|place| {
                let (stations, ring, mesh, servers) = (&stations, &ring, &mesh, &servers);
                async move {
                    let _turn = probing.acquire().await;
                    self.probe(place, stations, ring, mesh, servers).await;
                }
            });
            join_all(each).await;
            stations.iter().map(|station| (station.node.clone(), station.info.clone())).collect()
        };
        tokio::join!(network, join_all(volumes)).0
    }

    /// Runs a probe and records it, with these pods as the evidence of a failure.
    async fn attempt(&self, probe: Probe, node: &str, role: Role, work: impl Future<Output = Seen>, pods: &[String]) {
        let evidence = async {
            let Some(pulse) = self.pulse else { return Vec::new() };
            pulse.vouch().await;
            evidence::named_pods(self.lab.client, &self.lab.namespace, pods).await
        };
        self.prepared.prober.attempt(probe, node, role, work, evidence).await;
    }

    async fn probe(&self, place: usize, stations: &[Arc<Station>], ring: &Ring, mesh: &Mesh<'_>, dns: &dns::Servers) {
        let (lab, station) = (self.lab, &*stations[place]);
        let is_deserted = stations.len() == 1 && self.prepared.cast.len() > 1;
        let links = mesh.probe(place).map(|seen| match seen {
            Ok(seen) if is_deserted && seen.iter().all(|one| one.worked()) => {
                Err(harness("trying traffic between nodes", "no other node could run a probe pod"))
            }
            seen => seen,
        });
        let probes: [(Probe, BoxFuture<Seen>); 5] = [
            (Probe::Api, api::probe(lab, station).boxed()),
            (Probe::Dns, dns::probe(lab, station, dns.get(lab), place).boxed()),
            (Probe::PodNetwork, links.boxed()),
            (Probe::Service, service::probe(lab, place, stations, ring).boxed()),
            (Probe::Policy, ready(self.prepared.policy.clone()).and_then(|()| policy::probe(lab, station)).boxed()),
        ];
        let pods = [station.client.name.clone(), station.server.name.clone()];
        join_all(probes.map(|(probe, seen)| self.attempt(probe, &station.node, station.role, seen, &pods))).await;
    }

    /// The slowest probe, so it sets off with the node's other pods. It counts only if those turn out to run.
    async fn storage(
        &self,
        Member { index, name: on, role }: Member<'_>,
        node: Seen<Arc<Node>>,
        station: impl Future<Output = Seen<()>>,
        turns: &Semaphore,
    ) {
        let (name, mut station) = ([storage::name(index)], pin!(station));
        let seen = async {
            let (supply, node) = (self.prepared.supply.as_ref().map_err(Outcome::clone)?, node?);
            let _turn = turns.acquire().await;
            let seen = storage::probe(self.lab, supply, &name[0], &node).await?;
            if self.lab.options.nodes.len() > self.lab.options.concurrency && seen.iter().all(|one| one.worked()) {
                storage::give_back(self.lab, &name[0]).await;
            }
            Ok(seen)
        };
        let work = async {
            let mut seen = pin!(seen);
            tokio::select! {
                biased;
                up = &mut station => ready(up).and_then(|()| seen).await,
                seen = &mut seen => station.await.and(seen),
            }
        };
        self.attempt(Probe::Storage, on, role, work, &name).await;
    }

    async fn station(&self, member: Member<'_>, node: Seen<Arc<Node>>, turns: &Semaphore) -> Seen<Arc<Station>> {
        let _turn = turns.acquire().await;
        self.set_up(member, node).await.map(Arc::new)
    }

    /// Starts a node's pods and finds a way to talk to them. That is the `scheduler` and `kubelet` probes.
    async fn set_up(&self, Member { index, name, role }: Member<'_>, node: Seen<Arc<Node>>) -> Seen<Station> {
        let (prober, lab) = (&self.prepared.prober, self.lab);
        let mut names = vec![format!("client-{index}")];
        names.extend((role == Role::Subject).then(|| format!("server-{index}")));
        let (client_name, server_name) = (&names[0], &names[names.len() - 1]);

        let started = async {
            if !prober.options.wants(Probe::Scheduler) {
                return Err(skip("no probe that needs a pod was asked for"));
            }
            prober.obstacle(Probe::Scheduler, name).map_or(Ok(()), Err)?;
            node.as_ref().map_err(Outcome::clone)?;
            // The Service comes first, so that kube-proxy and DNS learn of it while the pods start.
            let service = services::create(lab, server_name).await;
            let pods = join_all(names.iter().map(|pod| {
                let container = lab.container(pods::AGENT, pod, &["serve"]);
                let spec = pods::pod(pod, name, &lab.options.tolerate, vec![container]);
                scheduler::start(lab, if pod == client_name { spec } else { pods::without_token(spec) }, pod, name)
            }));
            let (seen, running): (Vec<_>, Vec<_>) =
                pods.await.into_iter().collect::<Seen<Vec<_>>>()?.into_iter().unzip();
            Ok((seen.concat(), running.into_iter().collect::<Option<Vec<_>>>(), service))
        };
        let start = Instant::now();
        let started = started.await;
        let slowness = kubelet::slowness(start.elapsed());
        self.attempt(Probe::Scheduler, name, role, ready(started.clone().map(|(seen, ..)| seen)), &names).await;
        let started = started.and_then(|(_, running, service)| {
            let ends = |running: Vec<Running>| Some((running.first()?.clone(), running.last()?.clone()));
            Ok((running.and_then(ends).ok_or(Outcome::Blocked { by: Probe::Scheduler })?, service))
        });

        let without_exec = lab.options.skipped(Probe::Kubelet).is_some();
        let published = async {
            let ((_, server), service) = started.clone()?;
            service::published(lab, service?, &server).await
        };
        // Exec takes long to be found dead, so its substitute sets off as soon as it is late.
        let substitute = async {
            tokio::time::sleep(if without_exec { Duration::ZERO } else { EXEC_IS_LATE * slowness }).await;
            Seen::Ok(one_shot::ask(lab, name, &[]).await?.pop().map(|reply| reply.pod).unwrap_or_default())
        };
        let substitute = substitute.boxed().shared();
        let answered = async {
            started.as_ref().map_err(Outcome::clone)?;
            let probe = kubelet::probe(lab, client_name, slowness, substitute.clone());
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
                Some(info) => (Channel::Exec, info),
                None => (Channel::OneShot, substitute.await?),
            })
        };
        let (greeted, ()) = tokio::join!(greeted, self.attempt(Probe::Kubelet, name, role, ready(seen), &names));
        let (((client, server), _), (channel, info)) = (started?, greeted?);
        let (node, addresses, batcher) = (name.to_owned(), nodes::addresses(&*node?), Default::default());
        Ok(Station { node, addresses, role, client, server, channel, batcher, info, service })
    }
}
