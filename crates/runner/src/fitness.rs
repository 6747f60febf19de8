//! `doctor`, and the same checks at the start of `e2e`.

use anyhow::{Result, ensure};
use nodeproof_doctor::{Check, EngineState, Facts, Fitness, Needs, examine};
use nodeproof_host::Home;
use nodeproof_model::{CniChoice, Condition, EngineChoice, EventKind, Exposure, Plan, Topology};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::{Engine, agent::Agent};

use crate::recorder::Recorder;

/// The engine that a plan would run on, found without starting one.
pub(crate) struct Survey {
    /// `None` unless the user's engine is the one.
    pub host: Option<Engine>,
    pub state: EngineState,
}

impl Survey {
    pub async fn make(agent: Agent, choice: EngineChoice) -> Survey {
        let host = async {
            ensure!(choice != EngineChoice::Private, "--engine private asks for one");
            let engine = Engine::host(None).await?;
            agent.try_privileged(&engine).await.map(|()| engine)
        };
        let unfit = match host.await {
            Ok(engine) => return Survey { host: Some(engine), state: EngineState::Fit },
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
        Survey { host: None, state }
    }

    async fn examine(&self, home: &Home, plan: &Plan) -> Result<Vec<Check>> {
        let needs = Needs {
            nodes: plan.node_names().len(),
            kubernetes: plan.workers.iter().map(|worker| worker.kubernetes).fold(plan.kubernetes, Ord::max),
            calico: plan.cni == CniChoice::Calico,
            vxlan: plan.topology == Topology::Split { exposure: Exposure::Full },
        };
        Ok(examine(&Facts::gather(self.state.clone(), self.host.as_ref(), &home.state("")?).await, needs))
    }

    /// Records what is not fine as conditions, and fails if any of it is fatal.
    pub async fn insist(&self, home: &Home, plan: &Plan, recorder: &Recorder) -> Result<()> {
        let mut fatal = Vec::new();
        for Check { name, status, finding, remedy } in self.examine(home, plan).await? {
            // An engine that is replaced is on record as a fallback.
            let Some(remedy) = remedy.filter(|_| name != "engine" || status == Fitness::Fatal) else { continue };
            let message = format!("{finding}. {remedy}");
            fatal.extend((status == Fitness::Fatal).then(|| format!("{name}: {message}")));
            let condition =
                Condition { kind: "HostIsFit".to_owned(), pool: None, status: false, reason: name.to_owned(), message };
            recorder.emit(EventKind::Condition { condition });
        }
        ensure!(fatal.is_empty(), "{}", fatal.join("\n"));
        Ok(())
    }
}

pub async fn doctor(home: &Home, agent: Agent, plan: &Plan) -> Result<Vec<Check>> {
    Survey::make(agent, plan.engine).await.examine(home, plan).await
}
