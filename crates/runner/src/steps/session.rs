//! A run's hold on its cluster, which every step is given.

use anyhow::Result;
use nodeproof_model::{Cni, EventKind};
use nodeproof_provision::{
    Cluster, ImageArchives,
    cluster::state::{Claim, State},
};

use crate::{Asked, Context, run::recorder::Recorder};

pub(crate) struct Session<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub claim: &'a Claim,
    pub state: State,
    /// Its plan is the state's, with what was asked of this run alone.
    pub cluster: Cluster,
    pub asked: &'a Asked,
}

impl Session<'_> {
    /// Writes down what the cluster has become.
    pub fn save(&mut self) -> Result<()> {
        let (kept, now) = (&mut self.state.plan, self.cluster.plan.clone());
        (kept.kubernetes, kept.pools, kept.workers) = (now.kubernetes, now.pools, now.workers);
        self.state.environment = self.recorder.environment();
        self.claim.save(&self.state)
    }

    /// Puts the plan on record as it is now, with the workers that it has gained.
    pub fn replan(&self, workers: Vec<String>) {
        self.recorder.emit(EventKind::Planned { plan: self.cluster.plan.redacted(), workers });
    }

    pub fn archives(&self) -> ImageArchives {
        ImageArchives::within(self.claim.directory())
    }

    pub fn has_calico(&self) -> bool {
        self.recorder.environment().cni == Some(Cni::Calico)
    }

    /// False for a network from the user's own manifest.
    pub fn knows_its_network(&self) -> bool {
        self.has_calico() || self.is_routed()
    }

    pub fn is_routed(&self) -> bool {
        self.recorder.environment().cni == Some(Cni::Routed)
    }
}
