//! Starts a node's pods and finds a way to talk to them. That is the `scheduler` and `kubelet` probes.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{join_all, ready},
};
use k8s_openapi::api::core::v1::{Node, Service};
use nodeproof_model::{ErrorKind, Observation, Outcome};
use tokio::time::Instant;

use crate::{
    cluster::Role,
    declaration::*,
    findings::Recorder,
    nodes, one_shot, pods, policies,
    probed_node::Running,
    probes::{self, kubelet, scheduler, service},
    skip, waivers,
};

const EXEC_IS_LATE: Duration = Duration::from_secs(3);
/// How long a node whose server has started, or failed to, holds its Services back for the others.
const FOR_OTHER_SERVERS: Duration = Duration::from_secs(1);

/// A node that takes part.
#[derive(Clone, Copy)]
pub(crate) struct Member<'a> {
    pub index: usize,
    pub name: &'a str,
    pub role: Role,
}

#[derive(Clone)]
struct Started {
    client: Running,
    server: Running,
    service: Seen<Service>,
    more_services: HashMap<Probe, Seen<Service>>,
    prepared: HashMap<Probe, Seen<Extras>>,
}

/// In a small cluster, ends when every node to prove has made its server's container.
///
/// kube-proxy syncs at most once a second, and a new Service sets a sync off. The status of a container that starts now
/// is out within that second, so the next sync has every node's endpoints. Earlier Services would take a sync more.
async fn servers_are_starting(namespace: &ProbeNamespace) {
    let mut pods = Vec::new();
    for (index, (_, role)) in namespace.cluster.members.iter().enumerate() {
        if *role == Role::Subject && namespace.options.is_small() {
            pods.push(PodNames::of(namespace, index, *role).server);
        }
    }
    let all = || join_all(pods.iter().map(|pod| namespace.await_container(pod))).map(drop);
    namespace.servers_are_starting.get_or_init(all).await;
}

/// Makes what the probes need beside a node's pods, or in its client pod.
async fn prepare(namespace: &ProbeNamespace, names: &PodNames) -> Vec<(Probe, Seen<Extras>)> {
    let mut preparing = Vec::new();
    for declared in probes::due(namespace) {
        preparing.extend(declared.prepare.map(|prepare| prepare(namespace, names).map(|it| (declared.probe, it))));
    }
    join_all(preparing).await
}

async fn start(recorder: Recorder<'_>, on: Member<'_>, names: &PodNames) -> Seen<(Vec<Observation>, Option<Started>)> {
    let (namespace, options) = (recorder.namespace, &recorder.namespace.options);
    if !options.wants(Probe::Scheduler) {
        return Err(skip("no probe that needs a pod was asked for"));
    }
    recorder.findings.obstacle(&scheduler::PROBE, on.name)?;
    let serving =
        |pod: &str| pods::pod(pod, on.name, &options.tolerate, vec![namespace.container(pods::AGENT, pod, &["serve"])]);
    let mut server = pods::without_token(serving(&names.server));
    if namespace.tries_policy() && namespace.policies.get() == Some(&Ok(())) {
        let role = if on.role == Role::Subject { policies::GUARDED } else { policies::PEER };
        server["metadata"]["labels"][policies::LABEL] = role.into();
    }
    let server = scheduler::start(namespace, server, &names.server, on.name).boxed().shared();
    let services = async {
        tokio::select! {
            () = servers_are_starting(namespace) => {}
            () = server.clone().then(|_| tokio::time::sleep(FOR_OTHER_SERVERS)) => {}
        }
        let others = probes::due(namespace).filter(|_| on.role == Role::Subject);
        service::create_all(namespace, &names.server, others).await
    };
    let client = async {
        if on.role != Role::Subject {
            return (HashMap::new(), None);
        }
        let (mut client, prepared) = (serving(&names.client), prepare(namespace, names).await);
        prepared.iter().flat_map(|(_, extras)| extras).for_each(|extras| extras.add_to(&mut client));
        (prepared.into_iter().collect(), Some(scheduler::start(namespace, client, &names.client, on.name).await))
    };
    let ((prepared, client), server, (service, more_services)) = tokio::join!(client, server.clone(), services);
    let pods = client.into_iter().chain([server]);
    let (seen, running): (Vec<_>, Vec<_>) = pods.collect::<Seen<Vec<_>>>()?.into_iter().unzip();
    let ends = running.first().cloned().flatten().zip(running.last().cloned().flatten());
    Ok((seen.concat(), ends.map(|(client, server)| Started { client, server, service, more_services, prepared })))
}

pub(crate) async fn set_up(recorder: Recorder<'_>, on: Member<'_>, node: Seen<Arc<Node>>) -> Seen<Arc<ProbedNode>> {
    let (Member { index, name, role }, namespace) = (on, recorder.namespace);
    let names = PodNames::of(namespace, index, role);
    let (evidence, start_time) = ([names.client.clone(), names.server.clone()], Instant::now());

    let blocked = async {
        namespace.nodes_awaited_at.wait().await;
        recorder.findings.obstacle(&scheduler::PROBE, name)
    };
    let started = match &node {
        Ok(_) => tokio::try_join!(biased; blocked, start(recorder, on, &names)).map(|((), started)| started),
        Err(outcome) => Err(outcome.clone()),
    };
    // It was only to be a peer, and many clusters do without one.
    let started = started.map_err(|outcome| match namespace.had_room_for(&names.client) {
        Err(Outcome::Error { message }) if role == Role::ControlPlane => skip(format!("it is left out: {message}")),
        _ => outcome,
    });
    let slowness = kubelet::slowness(start_time.elapsed());
    recorder.attempt(&scheduler::PROBE, (name, role), ready(started.clone().map(|(seen, _)| seen)), &evidence).await;
    let started = started.and_then(|(_, started)| started.ok_or(Outcome::Blocked { by: Probe::Scheduler }));
    // In a large cluster a session is open only while its node has a turn.
    let is_kept = role != Role::Subject || namespace.options.is_small();
    let holds =
        started.iter().filter(|_| is_kept).flat_map(|it| [it.client.exec.hold(), it.server.exec.hold()]).collect();

    let without_exec = namespace.options.skipped(Probe::Kubelet).is_some();
    let published = async {
        let Started { server, service, .. } = started.clone()?;
        service::published(namespace, service?, (&server.name, &server.uid)).await
    };
    // Exec takes long to be found dead, so its substitute sets off as soon as it is late.
    let substitute = async {
        tokio::time::sleep(if without_exec { Duration::ZERO } else { EXEC_IS_LATE * slowness }).await;
        let mut replies = one_shot::run(namespace, name, one_shot::Network::Pod, Default::default()).await?;
        Seen::Ok(replies.pop().map(|reply| reply.pod).unwrap_or_default())
    };
    let substitute = substitute.boxed().shared();
    let answered = async {
        let client = &started.as_ref().map_err(Outcome::clone)?.client;
        if without_exec {
            Ok((Vec::new(), None))
        } else {
            kubelet::probe(
                namespace,
                (node.as_ref().map_err(Outcome::clone)?, role),
                client,
                slowness,
                substitute.clone(),
            )
            .await
        }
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
    let mut judged = seen.clone().unwrap_or_default();
    waivers::apply(&namespace.cluster, &kubelet::PROBE, name, &mut judged).await;
    let is_silence = |seen: &Observation| seen.is_failure() && seen.failed_with(ErrorKind::ReplyTimeout);
    let is_silent = role == Role::Subject && !judged.is_empty() && judged.iter().all(is_silence);
    let greeted = async {
        Ok(match answered?.1 {
            Some(info) => (true, info),
            None => (false, substitute.await?),
        })
    };
    let (greeted, ()) = tokio::join!(greeted, recorder.attempt(&kubelet::PROBE, (name, role), ready(seen), &evidence));
    let (Started { client, server, more_services, prepared, .. }, (has_exec, info), node) = (started?, greeted?, node?);
    let (name, addresses, (batcher, transferring)) = (name.to_owned(), nodes::addresses(&node), Default::default());
    let object = node;
    Ok(Arc::new(ProbedNode {
        name,
        index,
        object,
        addresses,
        role,
        client,
        server,
        has_exec,
        is_silent,
        batcher,
        info,
        service,
        more_services,
        prepared,
        transferring,
        under_way: Default::default(),
        failed: Default::default(),
        _holds: holds,
    }))
}
