//! When each worker passed the milestones between its creation and its release.

use nodeproof_model::{Probe, Run, Status, Step, StepStatus, Worker, millis_between};

pub const MILESTONES: [&str; 6] = ["created", "joined", "Ready", "network up", "proved", "released"];

/// The milliseconds from the run's start to each of the [`MILESTONES`] that the worker passed in this run.
pub fn of(run: &Run, worker: &Worker) -> [Option<u64>; 6] {
    let since_start = |at| (at >= run.started_at).then(|| millis_between(run.started_at, at));
    let end_of = |name: &str, not_before: u64| {
        let is_its = |step: &&Step| step.node.as_ref().is_none_or(|node| *node == worker.name);
        let steps = run.steps.iter().filter(|step| step.name == name && step.status == StepStatus::Done).filter(is_its);
        let mut ends = steps.filter_map(|step| since_start(step.started_at)?.checked_add(step.duration_ms?));
        ends.find(|end| *end >= not_before)
    };
    let (joined, proved) = (end_of(Step::JOIN, 0), worker.proved_at.and_then(since_start));

    let agent = run.results.iter().find(|result| result.node == worker.name && result.probe == Probe::CniReady);
    let agent_ready = agent.filter(|result| result.status == Status::Pass).and_then(|it| since_start(it.finished_at));
    // The facts are the last round's, so after a restart they tell of the network's return.
    let reported =
        run.nodes.iter().find(|node| node.name == worker.name).and_then(|node| since_start(node.network_up_at?));
    let reported = reported.filter(|reported| agent_ready.is_none_or(|ready| *reported <= ready));
    let network_up = joined.and_then(|joined| end_of(Step::ROUTE, joined).or(reported).or(agent_ready));

    let released = proved.and_then(|proved| end_of(Step::RELEASE, proved));
    [end_of(Step::BOOT, 0), joined, worker.ready_at.and_then(since_start), network_up, proved, released]
}
