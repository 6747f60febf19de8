//! Faults on purpose, as steps of a run.

use anyhow::Result;
use nodeproof_model::{Cni, Fault};
use nodeproof_provision::faults::Saboteur;

use crate::session::Session;

impl Session<'_> {
    fn saboteur<'a>(&'a self, client: &'a kube::Client) -> Saboteur<'a> {
        let cni = self.recorder.environment().cni.unwrap_or(Cni::Calico);
        Saboteur { cluster: &self.cluster, client, agent: self.context.agent, cni }
    }

    pub async fn inject(&self, client: &kube::Client, faults: impl Iterator<Item = &Fault>) -> Result<()> {
        let saboteur = self.saboteur(client);
        // Those of the whole cluster first: they restart things, and wait for nodes that still work.
        let mut faults: Vec<&Fault> = faults.collect();
        faults.sort_by_key(|fault| !fault.code.is_cluster_wide());
        for fault in faults {
            self.recorder.step(&format!("cause {}", fault.code), Some(&fault.node), saboteur.inject(fault)).await?;
        }
        Ok(())
    }

    /// Tries every one, even after a failure or an interrupt.
    pub async fn mend(&self, faults: &[Fault]) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        let access = self.cluster.dial().await?;
        let (saboteur, mut outcome) = (self.saboteur(&access.client), Ok(()));
        let mut faults: Vec<&Fault> = faults.iter().collect();
        faults.sort_by_key(|fault| fault.code.is_cluster_wide());
        for fault in faults {
            let name = format!("mend {}", fault.code);
            outcome = outcome.and(self.recorder.step(&name, Some(&fault.node), saboteur.mend(fault)).await);
        }
        outcome
    }
}
