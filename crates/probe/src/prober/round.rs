//! The phases that create things: a station on every node, then every probe from every station.

use std::{pin::pin, time::Duration};

use futures::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all, ready},
};
use k8s_openapi::api::core::v1::Service;
use nodeproof_model::{NodeFacts, Outcome, Probe};

use super::{Prepared, Prober};
use crate::{
    Seen,
    channel::Channel,
    evidence, facts, harness,
    lab::{Lab, Role, Station},
    one_shot,
    probes::{api, dns, kubelet, pod_network, policy, scheduler, service, storage},
    services,
};

/// The probes that are run from a station, once all stations are up.
const FROM_STATIONS: [Probe; 6] =
    [Probe::Api, Probe::Dns, Probe::PodNetwork, Probe::Service, Probe::Storage, Probe::Policy];

const EXEC_IS_LATE: Duration = Duration::from_secs(3);

/// Records a finding for everything that was asked, and gives the facts about the nodes.
pub(super) async fn run(prepared: &Prepared, lab: &Lab<'_>, opened: Seen<()>) -> Vec<NodeFacts> {
    let prober = &prepared.prober;
    let all = facts::of_all_nodes(lab.client).await;
    let stations = join_all(prepared.nodes.iter().enumerate().map(|(index, (name, role))| {
        let facts = opened.clone().and_then(|()| {
            let facts = all.as_ref().map_err(Outcome::clone)?.iter().find(|facts| facts.name == *name);
            facts.cloned().ok_or_else(|| harness(&format!("reading node {name}"), "it is gone"))
        });
        async move {
            let station = set_up(prober, lab, index, name, *role, facts).await;
            if let Err(outcome) = &station {
                for probe in FROM_STATIONS {
                    let applies = if probe == Probe::Policy { prepared.policy.clone() } else { Ok(()) };
                    let never = async { applies.and(Err(outcome.clone())) };
                    prober.attempt(probe, name, *role, never, async { Vec::new() }).await;
                }
            }
            station.ok()
        }
    }));
    let stations: Vec<Station> = stations.await.into_iter().flatten().collect();

    let mesh = async { join_all(stations.iter().map(|from| pod_network::row(lab, from, &stations))).await }.shared();
    let mut work = Vec::new();
    for station in &stations {
        let (node, mesh) = (&station.node.name, mesh.clone());
        let serving = vec![station.client.name.clone(), station.server.name.clone()];
        let probes: [(Probe, BoxFuture<Seen>); 6] = [
            (Probe::Api, api::probe(lab, station).boxed()),
            (Probe::Dns, dns::probe(lab, station).boxed()),
            (Probe::PodNetwork, async move { pod_network::of_node(node, &mesh.await) }.boxed()),
            (Probe::Service, service::probe(lab, station, &stations).boxed()),
            (Probe::Storage, storage::probe(lab, station).boxed()),
            (Probe::Policy, ready(prepared.policy.clone()).and_then(|()| policy::probe(lab, station)).boxed()),
        ];
        for (probe, seen) in probes {
            let pods = if probe == Probe::Storage { vec![storage::name(station)] } else { serving.clone() };
            let evidence = async move { evidence::named_pods(lab.client, &lab.namespace, &pods).await };
            work.push(prober.attempt(probe, node, station.role, seen, evidence));
        }
    }
    join_all(work).await;

    // Read again, since a fault may have come to light in the meantime.
    let mut facts = facts::of_all_nodes(lab.client).await.or(all).unwrap_or_default();
    facts.retain(|node| prepared.nodes.iter().any(|(name, _)| *name == node.name));
    for node in &mut facts {
        let station = stations.iter().find(|station| station.node.name == node.name);
        let is_on_node = |key: &&String| node.taints.iter().any(|taint| taint.starts_with(&format!("{key}:")));
        node.tolerated = lab.options.tolerate.iter().filter(is_on_node).cloned().collect();
        node.pod_nameservers = station.map(|station| station.info.nameservers.clone());
    }
    facts
}

/// Starts a node's pods and finds a way to talk to them. That is the `scheduler` and `kubelet` probes.
async fn set_up(
    prober: &Prober,
    lab: &Lab<'_>,
    index: usize,
    node: &str,
    role: Role,
    facts: Seen<NodeFacts>,
) -> Seen<Station> {
    let mut names = vec![format!("client-{index}")];
    names.extend((role == Role::Subject).then(|| format!("server-{index}")));
    let (client_name, server_name) = (&names[0], &names[names.len() - 1]);
    let evidence = || evidence::named_pods(lab.client, &lab.namespace, &names);

    let started = async {
        if !prober.options.wants(Probe::Scheduler) {
            return Err(Outcome::Skipped { reason: "no probe that needs a pod was asked for".to_owned() });
        }
        prober.obstacle(Probe::Scheduler, node).map_or(Ok(()), Err)?;
        facts.as_ref().map_err(Outcome::clone)?;
        // The Service comes first, so that kube-proxy and DNS learn of it while the pods start.
        let service = lab.create::<Service>(services::service(server_name)).await;
        let pods = join_all(names.iter().map(|name| scheduler::start(lab, name, node))).await;
        let (seen, running): (Vec<_>, Vec<_>) = pods.into_iter().collect::<Seen<Vec<_>>>()?.into_iter().unzip();
        Ok((seen.concat(), running.into_iter().collect::<Option<Vec<_>>>(), service))
    };
    let started = started.await;
    let seen = started.clone().map(|(seen, ..)| seen);
    prober.attempt(Probe::Scheduler, node, role, async { seen }, evidence()).await;
    let started = started.and_then(|(_, running, service)| {
        let ends = running.and_then(|running| Some((running.first()?.clone(), running.last()?.clone())));
        Ok((ends.ok_or(Outcome::Blocked { by: Probe::Scheduler })?, service))
    });

    let answered = async { kubelet::probe(lab, started.as_ref().map(|_| client_name).map_err(Outcome::clone)?).await };
    let published = async {
        let ((_, server), service) = started.clone()?;
        service::published(lab, service?, &server).await
    };
    // Exec takes long to be found dead, so its substitute sets off as soon as it is late.
    let substitute = async {
        tokio::time::sleep(EXEC_IS_LATE).await;
        Seen::Ok(one_shot::ask(lab, node, &[]).await?.pop().map(|reply| reply.pod).unwrap_or_default())
    };
    let substitute = substitute.boxed().shared();
    let (answered, service) = {
        let mut both = pin!(async { tokio::join!(answered, published) });
        tokio::select! {
            outcome = &mut both => outcome,
            _ = substitute.clone() => both.await,
        }
    };
    let seen = answered.clone().map(|(seen, _)| seen);
    let greeted = async {
        Ok(match answered?.1 {
            Some(info) => (Channel::Exec, info),
            None => (Channel::OneShot(Default::default()), substitute.await?),
        })
    };
    let (greeted, ()) = tokio::join!(greeted, prober.attempt(Probe::Kubelet, node, role, async { seen }, evidence()));
    let (((client, server), _), (channel, info)) = (started?, greeted?);
    Ok(Station { node: facts?, role, client, server, channel, info, service })
}
