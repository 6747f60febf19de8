//! Waits for a round's pods, and tells what is the node's doing from what is not.

use std::{
    collections::HashMap,
    sync::{Arc, MutexGuard, PoisonError},
    time::Duration,
};

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{DeleteParams, ListParams};
use nodeproof_model::{ErrorKind, text};
use tokio::time::Instant;

use super::ProbeNamespace;
use crate::{
    Seen,
    api_error::has_code,
    evidence, harness, pods,
    poll::{Polled, Unmet, millis, request},
};

/// For a pod with a container that admission has added, which may not stop on a signal.
const SHORT_GRACE: u32 = 2;
/// How often to look whether a pull has ended.
const LOOK: Duration = Duration::from_secs(5);
/// For how long, and how often, to look whether a pod's container is being started.
const EARLY_LOOKS: (u32, Duration) = (40, Duration::from_millis(120));

impl ProbeNamespace {
    /// Gives a wait what is left of `limit`, which counts from `start` or, if that is later, from when the nodes were awaited.
    pub async fn wait_from<F: Future>(
        &self,
        start: Instant,
        limit: Duration,
        wait: impl Fn(Duration) -> F,
    ) -> F::Output {
        tokio::select! {
            biased;
            awaited = self.nodes_awaited_at.wait() => wait(limit.saturating_sub(start.max(*awaited).elapsed())).await,
            ended = wait(self.options.deadlines.prerequisites.saturating_add(limit)) => ended,
        }
    }

    /// Ends once a pod's container runs or, in a small cluster, is made. The caller sets the deadline.
    ///
    /// An event tells of that up to a second before the pod's status does.
    pub async fn await_container(&self, name: &str) {
        let created = ListParams::default().fields(&format!("involvedObject.name={name},reason=Created"));
        for look in 0.. {
            tokio::time::sleep(EARLY_LOOKS.1).await;
            let Some(pod) = self.pod(name).await else { continue };
            if pods::own_containers(&pod).any(|it| it.state.iter().any(|state| state.running.is_some())) {
                break;
            }
            // A container that admission has added may come first, and the pod would never get to ours.
            let is_starting = pods::containers(&pod).next().is_some() && pods::added(&pod).next().is_none();
            if is_starting && look < EARLY_LOOKS.0 && self.options.is_small() {
                let events = request("listing events", self.api::<Event>().list(&created)).await;
                if events.is_ok_and(|events| !events.items.is_empty()) {
                    break;
                }
            }
        }
    }

    /// Deletes a pod as a rollout would. It may be repeated, and has to be if the future was dropped.
    pub async fn stop_pod(&self, name: &str) -> Seen<()> {
        let is_repeat = self.stopped_at(name).is_some();
        self.stopped().entry(name.to_owned()).or_insert_with(Instant::now);
        // Longer than the wait, so that a pod which never gets its signal is not killed in time either.
        let grace = u32::try_from(self.options.deadlines.pod_stop.as_secs()).unwrap_or(u32::MAX).saturating_add(30);
        let has_more = self.pods().last_known_of(name).iter().any(|pod| pods::added(pod).next().is_some());
        let grace = if has_more { SHORT_GRACE } else { grace };
        let delete = async {
            match self.api::<Pod>().delete(name, &DeleteParams::background().grace_period(grace)).await {
                Err(error) if is_repeat && has_code(&error, 404) => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        request("deleting a pod", delete).await
    }

    pub fn stopped_at(&self, name: &str) -> Option<Instant> {
        self.stopped().get(name).copied()
    }

    pub fn forget_stop(&self, name: &str) {
        self.stopped().remove(name);
    }

    fn stopped(&self) -> MutexGuard<'_, HashMap<String, Instant>> {
        self.stopped.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Someone else's node that is full is not broken, and cannot be proved either.
    pub fn had_room_for(&self, name: &str) -> Seen<()> {
        let full = self.pods().last_known_of(name).pop().and_then(|pod| pods::lacks_room(&pod));
        full.filter(|_| !self.options.promised).map_or(Ok(()), |way| Err(harness(&format!("placing pod {name}"), way)))
    }

    /// Waits until a pod that has been created meets a condition. `limit` counts from the end of a pull that outlasts it.
    pub async fn await_pod<T, F: Future<Output = Result<T, Unmet>>>(
        &self,
        name: &str,
        limit: Duration,
        condition: impl Fn(Arc<Pod>) -> F,
    ) -> Seen<Polled<T>> {
        let (pods, start, doing) = (self.pods(), Instant::now(), format!("waiting for pod {name}"));
        let wait = |limit| {
            pods.until(limit, "reading a probe pod", || async {
                let pod = match pods.created(name).await? {
                    pod if self.stopped_at(name).is_some() => pod.or_else(|| pods.last_state(name)),
                    pod => pod.filter(|pod| pod.metadata.deletion_timestamp.is_none()),
                };
                condition(pod.ok_or_else(|| Unmet::Final(ErrorKind::NotFound.error("gone")))?).await
            })
        };
        let (mut polled, mut was_pulling) = (wait(limit).await?, false);
        while polled.end.as_ref().is_err_and(|error| error.kind == ErrorKind::NotReady) && start.elapsed() >= limit {
            match self.pull_of(name).await {
                Some(pull) if start.elapsed() >= limit.saturating_add(self.options.deadlines.pull) => {
                    let waited = text::duration(millis(start.elapsed()));
                    polled.end = Err(ErrorKind::Image.error(format!("{pull} had not ended after {waited}")));
                }
                Some(_) => (polled, was_pulling) = (wait(LOOK).await?.after(&polled), true),
                None if std::mem::take(&mut was_pulling) => polled = wait(limit.max(LOOK)).await?.after(&polled),
                None => break,
            }
        }
        // Neither says anything about the node.
        let last = pods.last_known_of(name).pop();
        match (&polled.end, last.as_deref()) {
            (Err(error), _) if error.kind == ErrorKind::NotFound => Err(harness(&doing, "someone else deleted it")),
            (Err(error), Some(pod)) if let Some(added) = pods::stuck_addition(pod) => {
                let way_out = "Opt out of that with a label or an annotation in `podTemplate`";
                Err(harness(
                    &doing,
                    format!(
                        "admission added the container {added}, which does not get ready: {}. {way_out}",
                        error.message
                    ),
                ))
            }
            _ => Ok(polled),
        }
    }

    async fn pull_of(&self, pod: &str) -> Option<String> {
        pull_in(&evidence::events_of(&self.api(), pod).await)
    }
}

/// The words of a pull that has begun and not ended. A kubelet that pulls one image at a time says so as it queues it.
pub(crate) fn pull_in(events: &[Event]) -> Option<String> {
    let with = |reason: &'static str| events.iter().filter(move |event| event.reason.as_deref() == Some(reason));
    let container = |event: &Event| event.involved_object.field_path.clone();
    let has_ended = |begun: &Event| with("Pulled").chain(with("Failed")).any(|end| container(end) == container(begun));
    with("Pulling").find(|begun| !has_ended(begun))?.message.clone()
}
