//! Requests that have not worked yet, shown to a caller who may find that they never will.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use nodeproof_agent::TaskResult;
use nodeproof_model::Observation;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{Seen, poll::millis};

const PACE: Duration = Duration::from_millis(200);
/// A request that has not been tried again for so long has ended.
const RECENT: Duration = Duration::from_millis(2500);

type Hopeless = Box<dyn Fn(&Observation) -> bool + Send>;

/// An address of a probe pod, or of a node that has one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owned {
    /// Of either family.
    pub address: IpAddr,
    /// Otherwise it is the node's own.
    pub is_a_pod_s: bool,
    /// Its name.
    pub node: String,
}

#[derive(Default)]
struct Board {
    addresses: Vec<Owned>,
    stuck: Vec<(Instant, Observation)>,
    hopeless: Vec<Hopeless>,
}

impl Board {
    fn is_hopeless(&self, seen: &Observation) -> bool {
        self.hopeless.iter().any(|is| is(seen))
    }
}

/// Clones share what they know.
#[derive(Clone)]
pub struct Waits {
    board: Arc<Mutex<Board>>,
    given_up: Arc<Notify>,
    parts: u32,
}

impl std::fmt::Debug for Waits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Waits")
    }
}

impl Waits {
    /// A request is shown as stuck after the first of so many parts of its deadline.
    pub fn new(parts: u32) -> Waits {
        Waits { board: Arc::default(), given_up: Arc::default(), parts: parts.max(1) }
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn begin(&self) {
        *self.board() = Board::default();
    }

    pub(crate) fn take_in(&self, addresses: impl Iterator<Item = Owned>) {
        self.board().addresses.extend(addresses);
    }

    /// Of all whose pods run so far.
    pub fn addresses(&self) -> Vec<Owned> {
        self.board().addresses.clone()
    }

    /// Those that are still being tried.
    pub fn stuck(&self) -> Vec<Observation> {
        let board = self.board();
        let open = board.stuck.iter().filter(|(at, seen)| at.elapsed() < RECENT && !board.is_hopeless(seen));
        open.map(|(_, seen)| seen.clone()).collect()
    }

    /// From now on, such a request is given up once it is stuck.
    pub fn give_up(&self, is_hopeless: impl Fn(&Observation) -> bool + Send + 'static) {
        self.board().hopeless.push(Box::new(is_hopeless));
        self.given_up.notify_waiters();
    }

    /// Whether such a request has been given up.
    pub fn is_given_up(&self, seen: &Observation) -> bool {
        self.board().is_hopeless(seen)
    }

    async fn until_given_up<'a>(&self, requests: impl Iterator<Item = &'a Observation> + Clone) {
        loop {
            let next = self.given_up.notified();
            if requests.clone().all(|seen| self.is_given_up(seen)) {
                return;
            }
            next.await;
        }
    }

    /// Gives whether it is worth another try.
    fn show(&self, seen: &Observation) -> bool {
        let mut board = self.board();
        board.stuck.retain(|(at, known)| at.elapsed() < RECENT && known != seen);
        board.stuck.push((Instant::now(), seen.clone()));
        !board.is_hopeless(seen)
    }

    /// Like one `ask` of all requests to the deadline. It is given the places of those to try, and for how long.
    pub(crate) async fn patiently<F: Future<Output = Seen<Vec<TaskResult>>>>(
        &self,
        deadline: Duration,
        requests: &[Observation],
        ask: impl Fn(Vec<usize>, Duration) -> F,
    ) -> Seen<Vec<TaskResult>> {
        let (start, mut open) = (Instant::now(), Vec::from_iter(0..requests.len()));
        let mut all = ask(open.clone(), deadline / self.parts).await?;
        // One that has got as far as a measurement has worked.
        let is_stuck = |it: &TaskResult| it.end.is_err() && it.sample.is_none();
        let mut began = start;
        loop {
            open.retain(|place| all.get(*place).is_some_and(is_stuck) && self.show(&requests[*place]));
            if open.is_empty()
                || began > start && began.duration_since(start) + 5 * PACE >= deadline && start.elapsed() >= deadline
            {
                break;
            }
            sleep_until(began + PACE).await;
            began = Instant::now();
            let again = tokio::select! {
                biased;
                again = ask(open.clone(), Duration::ZERO) => again?,
                () = self.until_given_up(open.iter().map(|place| &requests[*place])) => break,
            };
            for (place, later) in open.iter().zip(again) {
                let (earlier, elapsed_ms) = (&all[*place], millis(began - start) + later.elapsed_ms);
                // A sample is not the worse for a stall that came before it.
                let stalls = [earlier.stalled_ms.filter(|_| later.sample.is_none()), later.stalled_ms];
                let stalled_ms = stalls.into_iter().flatten().reduce(u64::saturating_add);
                all[*place] =
                    TaskResult { attempts: earlier.attempts + later.attempts, elapsed_ms, stalled_ms, ..later };
            }
        }
        // A stall counts against the whole wait, as it does in one request. More CPU would not have helped a hopeless one.
        for (result, request) in all.iter_mut().zip(requests).filter(|(it, _)| it.sample.is_none()) {
            let could_have_worked = result.end.is_err() && !self.is_given_up(request);
            result.stalled_ms = result.stalled_ms.filter(|stall| could_have_worked && 3 * stall > result.elapsed_ms);
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use nodeproof_model::{ErrorKind, Path};

    use super::*;

    /// Three requests: one works at once, one after 9 s, and one never. An attempt that fails takes a second.
    async fn results(waits: &Waits) -> Vec<(bool, u64)> {
        let (start, requests) =
            (Instant::now(), ["0", "9", "99"].map(|it| Observation::new(Path::CrossNode, it, Ok(String::new()))));
        let ask = |places: Vec<usize>, deadline: Duration| {
            let works = |place: &usize| start.elapsed().as_secs() >= requests[*place].target.parse().unwrap();
            let (ends, wait) = (Vec::from_iter(places.iter().map(works)), deadline.max(Duration::from_secs(1)));
            async move {
                tokio::time::sleep(wait).await;
                let failed =
                    TaskResult { elapsed_ms: millis(wait), ..TaskResult::of(Err(ErrorKind::ConnectTimeout.error(""))) };
                Ok(ends
                    .iter()
                    .map(|works| if *works { TaskResult::of(Ok(String::new())) } else { failed.clone() })
                    .collect())
            }
        };
        let all = waits.patiently(Duration::from_secs(15), &requests, ask).await.unwrap();
        all.iter().map(|it| (it.end.is_ok(), it.elapsed_ms / 1000)).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_gets_its_whole_deadline_unless_it_is_itself_given_up() {
        let waits = Waits::new(4);
        assert_eq!(results(&waits).await, [(true, 0), (true, 9), (false, 15)]);
        assert_eq!(Vec::from_iter(waits.stuck().into_iter().map(|it| it.target)), ["99"]);
        waits.give_up(|seen| seen.target == "99");
        assert_eq!(results(&waits).await, [(true, 0), (true, 9), (false, 3)]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_attempt_is_cut_short_only_when_all_its_requests_are_given_up() {
        let (waits, start) = (Waits::new(4), Instant::now());
        let give_up = async {
            for (target, at) in [("99", 5_000), ("9", 7_200)] {
                sleep_until(start + Duration::from_millis(at)).await;
                waits.give_up(move |seen| seen.target == target);
            }
        };
        assert_eq!(tokio::join!(results(&waits), give_up).0, [(true, 0), (false, 6), (false, 5)]);
        assert_eq!(start.elapsed(), Duration::from_millis(7_200));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_does_not_void_a_request_that_was_given_up() {
        let requests = ["dropped", "late"].map(|it| Observation::new(Path::CrossNode, it, Ok(String::new())));
        let stalled = TaskResult { stalled_ms: Some(2000), ..TaskResult::of(Err(ErrorKind::ConnectTimeout.error(""))) };
        let waits = Waits::new(4);
        waits.give_up(|seen| seen.target == "dropped");
        let ask = |places: Vec<usize>, _| std::future::ready(Ok(vec![stalled.clone(); places.len()]));
        let all = waits.patiently(Duration::from_secs(15), &requests, ask).await.unwrap();
        assert_eq!(Vec::from_iter(all.iter().map(|it| it.stalled_ms.is_some())), [false, true]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_before_a_path_has_worked_does_not_void_its_sample() {
        let requests = [Observation::new(Path::CrossNode, "peer", Ok(String::new()))];
        let failed = |stalled_ms| TaskResult { stalled_ms, ..TaskResult::of(Err(ErrorKind::ConnectTimeout.error(""))) };
        for last in [TaskResult::of(Ok(String::new())), failed(None), failed(Some(2000))] {
            let last = TaskResult { sample: Some(Default::default()), ..last };
            let ask = |_, deadline: Duration| {
                let result = if deadline.is_zero() { last.clone() } else { failed(Some(1400)) };
                async { Ok(vec![result]) }
            };
            let all = Waits::new(4).patiently(Duration::from_secs(15), &requests, ask).await.unwrap();
            assert_eq!((all[0].end.is_ok(), all[0].stalled_ms), (last.end.is_ok(), last.stalled_ms));
        }
    }
}
