//! Notices when the API server goes away. What fails meanwhile says nothing about any node.

use std::time::Duration;

use kube::Client;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

/// No API server restarts faster than this.
const PACE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Pulse {
    client: Client,
    path: &'static str,
    lost: CancellationToken,
}

impl Pulse {
    /// A cluster that hides `/readyz`, or is never quite ready, is only asked whether it answers.
    pub async fn take(client: &Client) -> Pulse {
        let pulse = Pulse { client: client.clone(), path: "/readyz", lost: CancellationToken::new() };
        if pulse.beats().await { pulse } else { Pulse { path: "/version", ..pulse } }
    }

    async fn beats(&self) -> bool {
        let Ok(request) = http::Request::get(self.path).body(Vec::new()) else { return false };
        matches!(timeout(PATIENCE, self.client.request_text(request)).await, Ok(Ok(_)))
    }

    /// Ends when the API server has been found gone.
    pub async fn loss(&self) {
        let watch = async {
            loop {
                sleep(PACE).await;
                self.vouch().await;
            }
        };
        self.lost.run_until_cancelled::<_>(watch).await.unwrap_or(())
    }

    /// Returns if the API server is there. Otherwise it never does, and [`Pulse::loss`] ends.
    pub async fn vouch(&self) {
        // One of several servers behind a balancer may be down, and a busy one may fail a check now and then.
        let any_of_three = async { self.beats().await || self.beats().await || self.beats().await };
        if self.lost.is_cancelled() || timeout(PATIENCE, any_of_three).await != Ok(true) {
            self.lost.cancel();
            std::future::pending().await
        }
    }

    /// Gives a new pulse if the API server is back within `limit`.
    pub async fn recovery(&self, limit: Duration) -> Option<Pulse> {
        let wait = async {
            while !self.beats().await {
                sleep(PACE).await;
            }
        };
        timeout(limit, wait).await.ok()?;
        Some(Pulse { client: self.client.clone(), path: self.path, lost: CancellationToken::new() })
    }
}
