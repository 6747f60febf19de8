//! Choosing an engine, and letting go of it again.

use std::time::Duration;

use anyhow::{Context as _, Result};
use nodeproof_doctor::EngineState;
use nodeproof_host::Home;
use nodeproof_model::{EngineChoice, EngineKind, Part};
use nodeproof_offline::PrivateEngine;
use nodeproof_provision::{Engine, cluster::state::State};

use crate::{Context, machine::fitness::Survey, run::recorder::Recorder};

#[must_use = "call `close`, or a private engine keeps running"]
pub(crate) enum Lease {
    Host(Engine),
    Private(PrivateEngine),
}

impl Lease {
    pub async fn choose(context: &Context, recorder: &Recorder, choice: EngineChoice, survey: Survey) -> Result<Lease> {
        match survey {
            Survey::Host(engine) => return Ok(Lease::Host(engine)),
            Survey::Other(EngineState::Replaceable(why)) if choice == EngineChoice::Auto => {
                recorder.fall_back(Part::Engine, "Using a private Docker engine with no route out.", why);
            }
            _ => {}
        }
        let private = async {
            context.interruptible(PrivateEngine::prepare(&context.home)).await?;
            // Not interruptible: only its lease can stop an engine that has begun to start.
            PrivateEngine::acquire(&context.home).await
        };
        private.await.map(Lease::Private).context("starting a private engine")
    }

    /// The engine that a cluster lives on, whatever the user's docker command points at today.
    pub async fn of(home: &Home, state: &State) -> Result<Lease> {
        Ok(match state.engine {
            EngineKind::Host => Lease::Host(Engine::host(Some(&state.engine_address)).await?),
            EngineKind::Private => Lease::Private(PrivateEngine::acquire(home).await?),
        })
    }

    /// Makes sure that the engine is there to be cleaned up. A private one that has died is started again.
    pub async fn revive(&mut self, home: &Home) -> Result<()> {
        match (self.engine().check_alive(Duration::from_secs(20)).await, &*self) {
            (Err(_), Lease::Private(_)) => *self = Lease::Private(PrivateEngine::acquire(home).await?),
            (alive, _) => alive.context("the next `e2e` or `down --all` removes the cluster")?,
        }
        Ok(())
    }

    pub fn engine(&self) -> &Engine {
        match self {
            Lease::Host(engine) => engine,
            Lease::Private(private) => &private.engine,
        }
    }

    pub fn kind(&self) -> EngineKind {
        match self {
            Lease::Host(_) => EngineKind::Host,
            Lease::Private(_) => EngineKind::Private,
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Lease::Host(_) => Ok(()),
            Lease::Private(private) => private.release().await.context("stopping the private engine"),
        }
    }
}
