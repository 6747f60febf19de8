//! The web app's files. Their addresses hold a digest of their content, so a browser keeps them for good.

use std::sync::Arc;

use axum::{
    extract::State,
    http::{StatusCode, Uri, header},
    response::{Html, IntoResponse, Response},
};
use sha2::{Digest, Sha256};

/// The web app's files by name. Empty if the binary was built without a compiler for WASM.
pub type Assets = &'static [(&'static str, &'static [u8])];

/// What to tell the user of a binary that has no web app.
pub const NO_WEB_APP: &str = "This nodeproof was built without the web app, so it has no pages to serve or export. Run it \
                              through `cargo xtask`, or `rustup target add wasm32-unknown-unknown` and build again.";

pub(crate) fn find(assets: Assets, name: &str) -> Option<&'static [u8]> {
    assets.iter().find(|(known, _)| *known == name).map(|(_, content)| *content)
}

pub(crate) struct Site {
    assets: Assets,
    prefix: String,
    page: Option<String>,
}

impl Site {
    /// `base` is the path of a URL, in which quotes and angle brackets are encoded.
    pub fn new(assets: Assets, base: &str) -> Site {
        let digest = assets.iter().fold(Sha256::new(), |digest, (_, content)| digest.chain_update(content)).finalize();
        let prefix = format!("/assets/{}/", hex::encode(&digest[..8]));
        let page = find(assets, "index.html").map(|page| {
            let page = String::from_utf8_lossy(page).replace("/assets/", &format!("{base}{prefix}"));
            page.replace("data-base=\"\"", &format!("data-base=\"{base}\""))
        });
        Site { assets, prefix, page }
    }
}

/// Any path outside `/assets` is one of the app's own views, and gets its page.
pub(crate) async fn serve(State(site): State<Arc<Site>>, uri: Uri) -> Response {
    let Site { assets, prefix, page } = &*site;
    let Some(page) = page else { return (StatusCode::NOT_IMPLEMENTED, NO_WEB_APP).into_response() };
    if !uri.path().starts_with("/assets/") {
        return Html(page.clone()).into_response();
    }
    let Some(content) = uri.path().strip_prefix(prefix).and_then(|name| find(assets, name)) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match uri.path().rsplit('.').next() {
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("wasm") => "application/wasm",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "public, max-age=31536000, immutable")], content)
        .into_response()
}
