//! What only a caller beside the cluster knows, or can do.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use futures::future::BoxFuture;
use nodeproof_model::{ErrorKind, Finding, Observation, Outcome, Probe};

/// By probe and node: whether the machine was starved as a finding went wrong.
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

    fn starvation(&self) -> Option<String> {
        self.starvation.as_ref()?()
    }

    /// As soon as a finding is made. A deadline that passes on a calm machine has been a fair one.
    pub(crate) fn note(&self, finding: &Finding) {
        if finding.went_wrong() {
            let key = (finding.probe, finding.node.clone());
            self.noted.lock().unwrap_or_else(PoisonError::into_inner).insert(key, self.starvation());
        }
    }

    /// Makes an error of each failure that a lack of CPU could have caused.
    pub(crate) fn excuse(&self, findings: &mut [Finding]) {
        let noted = self.noted.lock().unwrap_or_else(PoisonError::into_inner);
        let is_certain = |seen: &Observation| seen.failed_with(ErrorKind::Limit) || seen.failed_with(ErrorKind::Image);
        for finding in findings.iter_mut().filter(|finding| finding.went_wrong()) {
            let starved =
                noted.get(&(finding.probe, finding.node.clone())).cloned().unwrap_or_else(|| self.starvation());
            let stands = finding.failures().next().is_some() && finding.failures().all(is_certain);
            if let Some(message) = starved.filter(|_| !stands) {
                (finding.outcome, finding.observations) = (Outcome::Error { message }, Vec::new());
            }
        }
    }
}
