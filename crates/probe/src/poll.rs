//! Waiting for a named condition, with a deadline.

use std::time::Duration;

use nodeproof_model::{Observation, Path, ProbeError};
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use crate::{Seen, harness};

const PACE: Duration = Duration::from_millis(200);
/// The longest that one request to the API server may take.
const REQUEST: Duration = Duration::from_secs(15);

/// Why a condition does not hold.
pub(crate) enum Unmet {
    /// It may yet.
    Pending(ProbeError),
    /// It never will.
    Final(ProbeError),
    /// The API server did not tell.
    Api(kube::Error),
}

impl From<ProbeError> for Unmet {
    fn from(error: ProbeError) -> Self {
        Unmet::Pending(error)
    }
}

impl From<kube::Error> for Unmet {
    fn from(error: kube::Error) -> Self {
        Unmet::Api(error)
    }
}

pub(crate) struct Polled<T> {
    pub end: Result<T, ProbeError>,
    attempts: u32,
    elapsed: Duration,
}

impl<T> Polled<T> {
    pub fn observe(&self, path: Path, target: impl Into<String>, answer: impl FnOnce(&T) -> String) -> Observation {
        let mut seen = Observation::new(path, target, self.end.as_ref().map(answer).map_err(ProbeError::clone));
        (seen.attempts, seen.elapsed_ms) = (self.attempts, millis(self.elapsed));
        seen
    }
}

/// Polls until the condition holds, cannot hold, or `limit` has passed; always at least once.
///
/// If the API server's last word was an error, nothing has been observed: that is the harness's error.
pub(crate) async fn until<T, F>(limit: Duration, doing: &str, mut attempt: impl FnMut() -> F) -> Seen<Polled<T>>
where
    F: Future<Output = Result<T, Unmet>>,
{
    let (start, mut pace, mut attempts) = (Instant::now(), interval(PACE), 0);
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        pace.tick().await;
        attempts += 1;
        let outcome = timeout(REQUEST, attempt()).await;
        let late = start.elapsed() >= limit;
        let end = match outcome {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(Unmet::Final(error))) => Err(error),
            Ok(Err(Unmet::Pending(error))) if late => Err(error),
            Ok(Err(Unmet::Api(error))) if late || has_code(&error, 403) => return Err(harness(doing, error)),
            Err(_) if late => return Err(silence(doing)),
            _ => continue,
        };
        return Ok(Polled { end, attempts, elapsed: start.elapsed() });
    }
}

/// One request to the API server, with a deadline.
pub(crate) async fn request<T>(doing: &str, call: impl Future<Output = kube::Result<T>>) -> Seen<T> {
    timeout(REQUEST, call).await.map_err(|_| silence(doing))?.map_err(|error| harness(doing, error))
}

fn silence(doing: &str) -> nodeproof_model::Outcome {
    harness(doing, format_args!("the API server did not answer in {REQUEST:?}"))
}

pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub(crate) fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use nodeproof_model::{ErrorKind, Outcome};

    use super::*;

    const LIMIT: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn an_unmet_condition_is_an_observation() {
        let never = || ready(Err::<(), _>(ErrorKind::NotReady.error("not yet").into()));
        let polled = until(LIMIT, "waiting", never).await.unwrap();
        assert_eq!((polled.end.unwrap_err().kind, polled.attempts), (ErrorKind::NotReady, 6));

        let hopeless = || ready(Err::<(), _>(Unmet::Final(ErrorKind::NotReady.error("never"))));
        assert_eq!(until(LIMIT, "waiting", hopeless).await.unwrap().attempts, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_api_server_is_the_harness_s_error() {
        let outcome = until(LIMIT, "waiting", pending::<Result<(), Unmet>>).await;
        assert!(matches!(outcome, Err(Outcome::Error { message }) if message.contains("did not answer")));
    }
}
