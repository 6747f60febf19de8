//! A run's hold on its cluster. The other modules add what can be done with it.

use std::time::Duration;

use anyhow::Result;
use nodeproof_model::{Change, Cni, Deadline, EventKind, Plan, Verdict};
use nodeproof_provision::{
    Cluster, Shelf,
    state::{Claim, State},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{Context, proof::Ask, recorder::Recorder};

pub(crate) struct Session<'a> {
    pub context: &'a Context,
    pub recorder: &'a Recorder,
    pub claim: &'a Claim,
    pub state: State,
    /// Its plan is the state's, with what was asked of this run alone.
    pub cluster: Cluster,
    /// Names outside the cluster for pods to look up.
    pub resolve: &'a [String],
    /// The workers that were booted while the control plane was being made.
    pub early: Vec<String>,
    /// The pod network's installation, until it has been awaited.
    pub installing: Option<AbortOnDropHandle<Result<()>>>,
}

impl<'a> Session<'a> {
    pub fn new(
        context: &'a Context,
        recorder: &'a Recorder,
        claim: &'a Claim,
        state: State,
        cluster: Cluster,
        resolve: &'a [String],
    ) -> Self {
        Session { context, recorder, claim, state, cluster, resolve, early: Vec::new(), installing: None }
    }

    /// Writes down what the cluster has become.
    pub fn save(&mut self) -> Result<()> {
        let (kept, now) = (&mut self.state.plan, self.cluster.plan.clone());
        (kept.kubernetes, kept.pools, kept.workers) = (now.kubernetes, now.pools, now.workers);
        self.state.environment = self.recorder.environment();
        self.claim.save(&self.state)
    }

    /// Puts the plan on record as it is now, with the workers that it has gained.
    pub fn replan(&self, workers: Vec<String>) {
        self.recorder.emit(EventKind::Planned { plan: Box::new(self.cluster.plan.clone()), workers });
    }

    pub fn shelf(&self) -> Shelf {
        Shelf::within(self.claim.directory())
    }

    pub fn has_calico(&self) -> bool {
        self.recorder.environment().cni == Some(Cni::Calico)
    }

    pub fn is_routed(&self) -> bool {
        self.recorder.environment().cni == Some(Cni::Routed)
    }

    /// Makes a change, and then the proof that it ends with.
    pub async fn change(&mut self, change: &Change, ask: Ask) -> Result<Verdict> {
        match change {
            Change::Join(join) => self.grow(join, None, ask).await,
            Change::Restart(restart) => self.restart(restart, ask).await,
            Change::Upgrade { kubernetes } => self.upgrade(*kubernetes, ask).await,
            Change::Check { .. } => self.prove(ask).await,
            Change::Unknown(_) => anyhow::bail!("this nodeproof cannot take the {change}; upgrade it"),
        }
    }
}

/// How long a wait of the runner's own may take. The probe crate has the defaults of the others.
pub(crate) fn limit(plan: &Plan, name: Deadline) -> Duration {
    plan.deadline(name).unwrap_or(Duration::from_mins(match name {
        Deadline::Command => 60,
        Deadline::Upgrade => 15,
        Deadline::Preflight => 10,
        _ => 3,
    }))
}
