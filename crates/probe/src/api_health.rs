//! Notices when the API server goes away. What fails meanwhile says nothing about any node.

use std::time::Duration;

use kube::Client;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// No API server restarts faster than this.
const PACE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct ApiHealth {
    client: Client,
    path: &'static str,
    lost: CancellationToken,
}

impl ApiHealth {
    /// A cluster that hides `/readyz`, or is never quite ready, is only asked whether it answers.
    pub async fn new(client: &Client) -> ApiHealth {
        let health = ApiHealth { client: client.clone(), path: "/readyz", lost: CancellationToken::new() };
        if health.answers().await { health } else { ApiHealth { path: "/version", ..health } }
    }

    async fn answers(&self) -> bool {
        let Ok(request) = http::Request::get(self.path).body(Vec::new()) else { return false };
        matches!(timeout(PATIENCE, self.client.request_text(request)).await, Ok(Ok(_)))
    }

    /// Ends when the API server has been found gone.
    pub async fn loss(&self) {
        let watch = async {
            loop {
                sleep(PACE).await;
                self.confirm().await;
            }
        };
        self.lost.run_until_cancelled::<_>(watch).await.unwrap_or(())
    }

    /// Returns if the API server is there. Otherwise it never does, and [`ApiHealth::loss`] ends.
    pub async fn confirm(&self) {
        // One of several servers behind a balancer may be down, and a busy one may fail a check now and then.
        let any_of_three = async { self.answers().await || self.answers().await || self.answers().await };
        if self.lost.is_cancelled() || timeout(PATIENCE, any_of_three).await != Ok(true) {
            self.lost.cancel();
            std::future::pending().await
        }
    }

    /// Begins anew if the API server is back within `limit`.
    pub async fn recovery(&self, limit: Duration) -> Option<ApiHealth> {
        let wait = async {
            while !self.answers().await {
                sleep(PACE).await;
            }
        };
        timeout(limit, wait).await.ok()?;
        Some(ApiHealth { client: self.client.clone(), path: self.path, lost: CancellationToken::new() })
    }
}
