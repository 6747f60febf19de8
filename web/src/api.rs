//! Every request that the app makes. An error is text that is fit to show.

use gloo_net::http::Request;
use leptos_router::location::Url;
use nodeproof_model::{Listing, Run};
use serde::{Deserialize, de::DeserializeOwned};

pub async fn runs() -> Result<Listing, String> {
    json("/api/runs").await
}

pub async fn run(id: String) -> Result<Run, String> {
    json(&format!("/api/runs/{}", Url::escape(&id))).await
}

pub async fn evidence(id: String, file: String) -> Result<String, String> {
    text(&format!("/api/runs/{}/evidence/{}", Url::escape(&id), Url::escape(&file))).await
}

async fn json<T: DeserializeOwned>(path: &str) -> Result<T, String> {
    serde_json::from_str(&text(path).await?).map_err(|error| format!("The server's answer cannot be read: {error}"))
}

async fn text(path: &str) -> Result<String, String> {
    #[derive(Deserialize)]
    struct Refusal {
        error: String,
    }
    let silent = |_| "The server does not answer. Is it still running?".to_owned();
    let deadline = web_sys::AbortSignal::timeout_with_u32(30_000);
    let response = Request::get(path).abort_signal(Some(&deadline)).send().await.map_err(silent)?;
    let body = response.text().await.map_err(silent)?;
    if response.ok() {
        return Ok(body);
    }
    let refusal = serde_json::from_str(&body).map(|refusal: Refusal| refusal.error);
    Err(refusal.unwrap_or_else(|_| format!("The server answered with status {}.", response.status())))
}
