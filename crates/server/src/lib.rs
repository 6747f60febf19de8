//! Serves a store: a JSON API under `/api`, and the web app everywhere else. It only reads.

use std::{io, net::IpAddr};

use axum::{
    Json, Router,
    extract::{Path, Request, State},
    http::{HeaderValue, StatusCode, Uri, header, uri::Authority},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use nodeproof_model::{Listing, Run};
use nodeproof_store::Store;
use serde_json::json;
use tokio::net::TcpListener;

/// The web app's files by name. Empty if the binary was built without a compiler for WASM.
pub type Assets = &'static [(&'static str, &'static [u8])];

/// What to tell the user of a binary that has no web app.
pub const NO_WEB_APP: &str = "This nodeproof was built without the web app, so only /api answers. Run `cargo xtask serve`, \
                              or `rustup target add wasm32-unknown-unknown` and build again.";

/// Text from clusters can never become script or style, even if a page were to let it through.
const CONTENT_POLICY: &str =
    "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; base-uri 'none'; frame-ancestors 'none'";

/// Serves until the future is dropped.
pub async fn serve(listener: TcpListener, store: Store, assets: Assets) -> io::Result<()> {
    let on_loopback = listener.local_addr()?.ip().is_loopback();
    let router = Router::new()
        .route("/api/runs", get(list))
        .route("/api/runs/{id}", get(run))
        .route("/api/runs/{id}/evidence/{file}", get(evidence))
        .route("/api/{*rest}", any(async || Refusal(StatusCode::NOT_FOUND, "there is no such route".to_owned())))
        .fallback(get(async move |uri: Uri| asset(assets, uri.path())))
        .layer(middleware::from_fn_with_state(on_loopback, guard))
        .with_state(store);
    axum::serve(listener, router).await
}

struct Refusal(StatusCode, String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

async fn read<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, nodeproof_store::Error> + Send + 'static,
) -> Result<T, Refusal> {
    match tokio::task::spawn_blocking(work).await {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(nodeproof_store::Error::NotFound(message))) => Err(Refusal(StatusCode::NOT_FOUND, message)),
        Ok(Err(error)) => Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
        Err(error) => Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    }
}

async fn list(State(store): State<Store>) -> Result<Json<Listing>, Refusal> {
    read(move || store.list()).await.map(Json)
}

async fn run(State(store): State<Store>, Path(id): Path<String>) -> Result<Json<Run>, Refusal> {
    read(move || store.load(&id)).await.map(Json)
}

async fn evidence(State(store): State<Store>, Path((id, file)): Path<(String, String)>) -> Result<String, Refusal> {
    read(move || store.evidence(&id, &file)).await
}

/// Any path outside `/assets` is one of the app's own views, and gets its page.
fn asset(assets: Assets, path: &str) -> Response {
    let name = path.strip_prefix("/assets/").unwrap_or("index.html");
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("wasm") => "application/wasm",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    match assets.iter().find(|(known, _)| *known == name) {
        Some((_, content)) => ([(header::CONTENT_TYPE, kind)], *content).into_response(),
        None if assets.is_empty() => (StatusCode::NOT_IMPLEMENTED, NO_WEB_APP).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// A site can point its own name at 127.0.0.1. Its requests then carry that name, and get nothing.
async fn guard(State(on_loopback): State<bool>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_local = host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    });
    if on_loopback && !is_local {
        return Refusal(StatusCode::FORBIDDEN, "this server answers only to localhost".to_owned()).into_response();
    }
    let mut response = next.run(request).await;
    let headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-cache"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
