//! `doctor`, and the same checks at the start of `e2e`.

use anyhow::{Result, ensure};
use nodeproof_doctor::{Check, EngineState, Facts, Fitness, Needs, examine};
use nodeproof_host::Home;
use nodeproof_model::{CniChoice, Condition, EngineChoice, EventKind, Exposure, Plan, Topology};
use nodeproof_offline::PrivateEngine;
use nodeproof_plan::{Flags, Scenario};
use nodeproof_provision::{Engine, docker::agent::Agent};

use crate::{Error, machine::leases, run::recorder::Recorder};

/// The engine that a plan would run on, found without starting one.
pub(crate) enum Survey {
    Host(Engine),
    /// Why the user's engine is not the one, and whether a private one can be.
    Other(EngineState),
}

impl Survey {
    /// With a `home`, an engine that has started a privileged container once is believed.
    pub async fn make(agent: Agent, choice: EngineChoice, home: Option<&Home>) -> Survey {
        let host = async {
            ensure!(choice != EngineChoice::Private, "--engine private asks for one");
            let engine = Engine::host(None).await?;
            agent.program(engine.architecture())?;
            let note = home.and_then(|home| Some(home.cache("fit-engines").ok()?.join(engine.fingerprint())));
            if note.as_ref().is_none_or(|note| !note.exists()) {
                agent.try_privileged(&engine).await?;
                // Without the note, it is tried again.
                let _ = note.map(|note| std::fs::write(note, ""));
            }
            Ok(engine)
        };
        let unfit = match host.await {
            Ok(engine) => return Survey::Host(engine),
            Err(error) => format!("{error:#}"),
        };
        let state = match PrivateEngine::check_possible() {
            _ if choice == EngineChoice::Host => EngineState::Unusable(unfit),
            Ok(()) => EngineState::Replaceable(unfit),
            Err(why) if choice == EngineChoice::Private => {
                EngineState::Unusable(format!("a private engine cannot run: {why}"))
            }
            Err(why) => EngineState::Unusable(format!("{unfit}; and a private engine cannot run: {why}")),
        };
        Survey::Other(state)
    }

    async fn examine(&self, home: &Home, plan: &Plan, no_ranges: Option<&str>) -> Result<Vec<Check>> {
        let needs = Needs {
            nodes: plan.node_names().len(),
            kubernetes: plan.workers.iter().map(|worker| worker.kubernetes).fold(plan.kubernetes, Ord::max),
            calico: plan.cni == CniChoice::Calico,
            vxlan: plan.topology == Topology::Split { exposure: Exposure::Full },
            no_ranges,
        };
        let (state, host) = match self {
            Survey::Host(engine) => (EngineState::Fit, Some(engine)),
            Survey::Other(state) => (state.clone(), None),
        };
        Ok(examine(&Facts::gather(state, host, &home.state("")?).await, needs))
    }

    /// Records what is not fine as conditions, and fails if any of it is fatal.
    pub async fn insist(&self, home: &Home, plan: &Plan, recorder: &Recorder) -> Result<()> {
        let mut fatal = Vec::new();
        for Check { name, status, finding, remedy } in self.examine(home, plan, None).await? {
            // An engine that is replaced is on record as a fallback.
            let Some(remedy) = remedy.filter(|_| name != "engine" || status == Fitness::Fatal) else { continue };
            let message = format!("{finding}. {remedy}");
            fatal.extend((status == Fitness::Fatal).then(|| format!("{name}: {message}")));
            recorder.emit(EventKind::Condition { condition: Condition::unmet("HostIsFit", name, message) });
        }
        ensure!(fatal.is_empty(), "{}", fatal.join("\n"));
        Ok(())
    }
}

pub async fn doctor(home: &Home, agent: Agent, scenario: &Scenario, flags: &Flags) -> Result<Vec<Check>, Error> {
    // What is wrong on an empty host is the user's input. What is wrong only on this one is the host.
    let plan =
        nodeproof_plan::resolve(scenario, flags, &Default::default(), &nodeproof_provision::faults::kinds())?.plan;
    let no_ranges = leases::plan(home, scenario, flags).await.err().map(|error| error.to_string());
    Ok(Survey::make(agent, plan.engine, None).await.examine(home, &plan, no_ranges.as_deref()).await?)
}
