//! What only a caller beside the cluster knows, or can do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use futures::future::BoxFuture;
use nodeproof_model::{ErrorKind, Finding, Observation, Outcome, Probe};

/// By probe and node: why a finding that went wrong does not count, if it does not.
type Noted = HashMap<(Probe, String), Option<String>>;

/// The default knows and does nothing.
#[derive(Clone, Default)]
pub struct Host {
    starvation: Option<Arc<dyn Fn() -> Option<String> + Send + Sync>>,
    noted: Arc<Mutex<Noted>>,
    /// Replaces what an attempt has used up, before the round begins again.
    pub resupply: Option<Arc<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl Host {
    /// `starvation` says so while the machine that the nodes share is starved.
    pub fn shared(starvation: impl Fn() -> Option<String> + Send + Sync + 'static) -> Host {
        Host { starvation: Some(Arc::new(starvation)), ..Host::default() }
    }

    /// The reason to take a finding for an error, unless no lack of CPU could have caused its failures.
    fn doubt(&self, finding: &Finding, is_dropped: impl Fn(&Observation) -> bool) -> Option<String> {
        let is_certain = |seen: &Observation| {
            seen.failed_with(ErrorKind::Limit) || seen.failed_with(ErrorKind::Image) || is_dropped(seen)
        };
        let stands = finding.failures().next().is_some() && finding.failures().all(is_certain);
        self.starvation.as_ref().filter(|_| !stands)?()
    }

    /// As soon as a finding is made. A deadline that passes on a calm machine has been a fair one.
    ///
    /// `is_dropped` tells the requests whose packets a rule was seen to drop.
    pub(crate) fn note(&self, finding: &Finding, is_dropped: impl Fn(&Observation) -> bool) {
        if finding.went_wrong() {
            let (key, doubt) = ((finding.probe, finding.node.clone()), self.doubt(finding, is_dropped));
            self.noted.lock().unwrap_or_else(PoisonError::into_inner).insert(key, doubt);
        }
    }

    /// Makes an error of each failure that a lack of CPU could have caused.
    pub(crate) fn excuse(&self, findings: &mut [Finding]) {
        let noted = self.noted.lock().unwrap_or_else(PoisonError::into_inner);
        for finding in findings.iter_mut().filter(|finding| finding.went_wrong()) {
            let doubt = noted.get(&(finding.probe, finding.node.clone())).cloned();
            if let Some(message) = doubt.unwrap_or_else(|| self.doubt(finding, |_| false)) {
                (finding.outcome, finding.observations) = (Outcome::Error { message }, Vec::new());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nodeproof_model::Path;

    use super::*;

    #[test]
    fn on_a_starved_host_a_finding_stands_if_rules_drop_all_that_fails() {
        let lost = |target: &&str| Observation::new(Path::CrossNode, *target, Err(ErrorKind::ReplyTimeout.error("no")));
        for (targets, stands) in [(&["dropped"][..], true), (&["dropped", "late"], false)] {
            let host = Host::shared(|| Some("starved".to_owned()));
            let mut findings = [Finding::observed(Probe::PodNetwork, "a", targets.iter().map(lost).collect())];
            host.note(&findings[0], |seen| seen.target == "dropped");
            host.excuse(&mut findings);
            assert_eq!(matches!(findings[0].outcome, Outcome::Observed), stands, "{targets:?}");
        }
    }
}
