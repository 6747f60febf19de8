//! After a failure: inspects the failing nodes and one healthy peer, and makes each kind of failure again under a trace.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result};
use futures::future::join_all;
use nodeproof_agent::{Request, SMALL_PAYLOAD, Task};
use nodeproof_analysis::{
    Following,
    inspection::{Flow, Inspected, Inspection, Sender},
};
use nodeproof_model::{ErrorKind, Finding, NodeFacts, Observation, Path, Protocol};
use nodeproof_node::{Trace, Unread, Verdict, Watch};
use nodeproof_probe::hidden::Resend;
use tokio::time::{sleep, timeout};

use crate::{
    explained,
    inspect::{Access, Inspector, line::Line},
    reach,
};

/// For a request that has been begun to get as far as it will.
const MOMENT: Duration = Duration::from_millis(200);
/// For one that takes many packets, or that someone else makes.
const WHILE: Duration = Duration::from_millis(1100);
const PATIENCE: Duration = Duration::from_secs(5);
/// Over TCP and over UDP, of a path that loses packets at random: enough to see a loss of a few in a hundred.
const TRIES: [usize; 2] = [40, 100];

/// A node that is being inspected.
struct Visit {
    name: String,
    line: Option<Line>,
    /// The one trace of a node where exec does not work.
    of_kubelet: Option<Trace>,
}

pub(crate) struct Follower<'a> {
    pub inspector: &'a Inspector,
    pub resend: &'a Resend,
    pub findings: &'a [Finding],
}

impl Follower<'_> {
    /// Adds to `facts` what the nodes reach by themselves, unless that is known. If it is not, `choose` is asked again.
    pub async fn inspect(
        &self,
        facts: &mut [NodeFacts],
        first: Following,
        choose: impl Fn(&[NodeFacts]) -> Following,
    ) -> Inspection {
        let (names, pods) = (first.nodes, self.resend.pods());
        let (mut visits, nodes): (Vec<_>, Vec<_>) =
            join_all(names.into_iter().map(|name| self.visit(name))).await.into_iter().unzip();
        let reached = join_all(visits.iter_mut().map(|visit| self.reach(visit, facts, &pods))).await;
        let has_news = reached.iter().any(|seen| !seen.is_empty());
        for (visit, seen) in visits.iter().zip(reached) {
            facts.iter_mut().filter(|it| it.name == visit.name).for_each(|it| it.observations.extend(seen.clone()));
        }
        let mut inspection =
            Inspection { nodes, flows: if has_news { choose(facts).flows } else { first.flows }, pods };
        for place in 0..inspection.flows.len() {
            let flow = &inspection.flows[place];
            // Logs, exec and port-forward all take the same way.
            let is_repeat = |it: &Flow| matches!(it.sender, Some(Sender::ApiToKubelet(_))) && it.sender == flow.sender;
            inspection.flows[place].traces = match inspection.flows[..place].iter().find(|it| is_repeat(it)) {
                Some(earlier) => earlier.traces.clone(),
                None if inspection.flows[..place].iter().any(|it| has_shown_the_loss(it, flow)) => Vec::new(),
                None => self.follow(flow, &mut visits, self.watch(flow, facts, &inspection.pods)).await,
            };
        }
        inspection
    }

    async fn visit(&self, name: String) -> (Visit, Inspected) {
        let mut failures = self.findings.iter().filter(|finding| finding.node == name).flat_map(Finding::failures);
        let lacks_exec = matches!(self.inspector.access, Access::Pods) && failures.any(|seen| seen.path == Path::Exec);
        let mut visit = Visit { name: name.clone(), line: None, of_kubelet: None };
        let read = async {
            let mut of_exec = None;
            if !lacks_exec {
                let ask = async { visit.line.insert(self.inspector.open(&name).await?).state().await };
                match ask.await {
                    // Where no probe pod could start, exec has not been tried before.
                    Err(error) if self.inspector.pods.has_started_on(&name).await => {
                        (visit.line, of_exec) = (None, Some(explained(&error)));
                    }
                    state => return state,
                }
            }
            let watch = Watch { endpoints: self.resend.kubelet(&name), ..Watch::default() };
            let keep_calling = async {
                loop {
                    tokio::join!(timeout(WHILE / 2, self.resend.call_kubelet(&name)), sleep(WHILE / 2)).1
                }
            };
            let (state, trace) = tokio::select! {
                answers = self.inspector.pods.without_exec(&name, watch) => match of_exec {
                    Some(why) => answers.with_context(|| format!("{why}; and without exec"))?,
                    None => answers?,
                },
                never = keep_calling => never,
            };
            visit.of_kubelet = Some(trace);
            Result::Ok(state)
        };
        let state = read.await.map_err(|error| explained(&error));
        (visit, Inspected { name, state })
    }

    /// What a node reaches outside any pod. That tells its own fault from its pods'.
    async fn reach(&self, visit: &mut Visit, facts: &[NodeFacts], pods: &[(IpAddr, String)]) -> Vec<Observation> {
        let is_unknown = facts.iter().any(|it| it.name == visit.name && it.observations.is_empty());
        let Some(line) = visit.line.as_mut().filter(|_| is_unknown) else { return Vec::new() };
        let api = timeout(PATIENCE, self.resend.api_address()).await.ok().flatten();
        let pod = pods.iter().find(|(_, node)| *node == visit.name).map(|(ip, _)| *ip);
        let questions = reach::around(&visit.name, api, facts, pod);
        let request = Request { deadline_ms: 0, tasks: questions.iter().map(|(.., task)| task.clone()).collect() };
        reach::observe(&visit.name, questions, line.run(request).await.unwrap_or_default())
    }

    fn watch(&self, flow: &Flow, facts: &[NodeFacts], pods: &[(IpAddr, String)]) -> Watch {
        let (seen, sender) = (&flow.seen, flow.sender.as_ref());
        let is_an_end = |node: &str| seen.ends().any(|end| end == node) || sender.is_some_and(|it| it.node() == node);
        let ours = pods.iter().filter(|(_, node)| is_an_end(node)).map(|(address, _)| *address);
        let target = seen.address.zip(seen.target.parse().map(|it: SocketAddr| it.port()).ok().or(Some(53)));
        let (addresses, endpoints) = match sender {
            Some(Sender::ApiToKubelet(node)) => (Vec::new(), self.resend.kubelet(node)),
            Some(Sender::Component(_, address)) => (Vec::new(), vec![*address]),
            // Until it is translated, such a packet may have no address of our pods.
            Some(Sender::Node(_)) => (ours.collect(), Vec::from_iter(target.map(Into::into))),
            _ if matches!(seen.path, Path::NodePort | Path::HostPort) => {
                (ours.collect(), Vec::from_iter(target.map(Into::into)))
            }
            _ => (ours.collect(), Vec::new()),
        };
        let nodes = facts.iter().filter(|it| is_an_end(&it.name) || it.control_plane).filter_map(|it| it.internal_ip);
        let routes_to =
            addresses.iter().copied().chain(endpoints.iter().map(SocketAddr::ip)).chain(nodes).take(16).collect();
        Watch { addresses, endpoints, routes_to }
    }

    async fn follow(&self, flow: &Flow, visits: &mut [Visit], watch: Watch) -> Vec<(String, Trace)> {
        let Some(sender) = &flow.sender else { return Vec::new() };
        if let Some(Visit { name, of_kubelet: Some(trace), .. }) = visits.iter().find(|it| it.name == sender.node()) {
            return Vec::from_iter(matches!(sender, Sender::ApiToKubelet(_)).then(|| (name.clone(), trace.clone())));
        }
        // A request to a Service may be answered on any node, but many nodes that have failed have no part in it.
        let is_on_path = |name: &str| flow.seen.ends().any(|end| end == name) || name == sender.node();
        let few = visits.len() <= 3;
        let on_path = visits.iter_mut().filter(|visit| few || is_on_path(&visit.name));
        let mut lines = Vec::from_iter(on_path.filter_map(|visit| Some((&visit.name, visit.line.as_mut()?))));
        if lines.is_empty() {
            return Vec::new();
        }
        // If this fails, so does the next question, which says so.
        join_all(lines.iter_mut().map(|(_, line)| line.watch(watch.clone()))).await;
        let own = lines.iter_mut().find(|(name, _)| *name == sender.node()).map(|(_, line)| &mut **line);
        let was_sent = timeout(PATIENCE, self.send(&flow.seen, sender, own)).await.ok().flatten().is_some();
        let traces = lines.into_iter().map(async |(name, line)| {
            let unread = |error| vec![Unread { part: "trace".into(), why: explained(&error) }];
            (
                name.clone(),
                line.trace().await.unwrap_or_else(|error| Trace { unread: unread(error), ..Trace::default() }),
            )
        });
        Some(join_all(traces).await).filter(|_| was_sent).unwrap_or_default()
    }

    /// `own` is the line to the sender's node.
    async fn send(&self, seen: &Observation, sender: &Sender, own: Option<&mut Line>) -> Option<()> {
        let request = || {
            let tries = if seen.is_lossy() { TRIES[usize::from(seen.protocol == Some(Protocol::Udp))] } else { 1 };
            Some(Request { deadline_ms: 0, tasks: vec![once(self.resend.task_of(seen)?); tries] })
        };
        match sender {
            Sender::Pod(_) => {
                let takes_many = seen.is_lossy() || seen.failed_with(ErrorKind::Slow) || seen.path == Path::Download;
                let end = self.resend.in_pod(seen, request()?).await?;
                let _ = timeout(if takes_many { WHILE } else { MOMENT }, end).await;
            }
            Sender::Node(_) => drop(own?.run(request()?).await.ok()?),
            Sender::Component(_, address) => drop(
                own?.run(Request { deadline_ms: 0, tasks: vec![Task::Connect { address: *address }] }).await.ok()?,
            ),
            Sender::ApiToPod(node) => drop(timeout(WHILE / 2, self.resend.call_pod(node)).await),
            Sender::ApiToKubelet(node) => drop(timeout(WHILE / 2, self.resend.call_kubelet(node)).await),
            // A probe that times out is followed by the next only then.
            Sender::Kubelet(_) => sleep(3 * WHILE).await,
        }
        Some(())
    }
}

/// Following random loss takes long, and a rule that has been seen to cause it on a node causes it on every path there.
fn has_shown_the_loss(earlier: &Flow, flow: &Flow) -> bool {
    let mut hops = earlier.traces.iter().flat_map(|(_, trace)| &trace.hops);
    let is_alike = earlier.seen.is_lossy() && flow.seen.is_lossy() && earlier.suspected == flow.suspected;
    is_alike && hops.any(|hop| hop.verdict == Verdict::Drop && hop.chain.manager().is_none())
}

/// One short exchange on the same path.
fn once(task: Task) -> Task {
    let echo = |address, expect| Task::Echo { address, protocol: Protocol::Tcp, size: SMALL_PAYLOAD, expect };
    match task {
        Task::Sampled { task, .. } => once(*task),
        Task::Hold { address, expect, .. } => echo(address, expect),
        Task::Removed { address, control, .. } => echo(address, control.expect),
        Task::Denied { host, port, .. } => Task::Dial { host, port },
        task => task,
    }
}
