//! What the routes of the API share.

use std::sync::Arc;

use axum::extract::State;
use nodeproof_store::Index;

use crate::{Assets, metrics::Metrics, refusal::Refusal};

pub struct App {
    pub index: Index,
    pub assets: Assets,
    pub metrics: Metrics,
}

pub type Shared = State<Arc<App>>;

impl App {
    /// Runs work on the store where it holds up no other request.
    pub async fn work<T: Send + 'static>(
        self: Arc<Self>,
        work: impl FnOnce(&Index) -> Result<T, nodeproof_store::Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        Ok(tokio::task::spawn_blocking(move || work(&self.index)).await.map_err(Refusal::internal)??)
    }
}
