//! Who gets an answer: hosts, origins and tokens.

use std::{net::IpAddr, str::FromStr, sync::Arc};

use axum::{
    Json,
    extract::{MatchedPath, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::Response,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::Url;

use crate::refusal::Refusal;

type Shared = State<Arc<Access>>;

/// Text from clusters can never become script or style, even if a page were to let it through.
const CONTENT_POLICY: &str = "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'; base-uri 'none'; \
                              form-action 'self'; frame-ancestors 'none'";

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// Without one, nothing can be written. It allows reading too.
    pub write: Option<Token>,
    /// With one, nothing can be read without a token.
    pub read: Option<Token>,
    /// Where a reverse proxy shows this server.
    pub public_url: Option<Url>,
}

/// Only a digest is kept, so that comparing takes the same time whatever is offered.
#[derive(Clone, Debug)]
pub struct Token([u8; 32]);

impl FromStr for Token {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Token, Self::Err> {
        let is_fit = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        is_fit.then(|| Token(Sha256::digest(text).into())).ok_or("a token is printable ASCII with no spaces")
    }
}

fn offers(headers: &HeaderMap, token: &Option<Token>) -> bool {
    let given = text(headers, "authorization").and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, given)| given.trim());
    given.zip(token.as_ref()).is_some_and(|(given, token)| Sha256::digest(given).ct_eq(&token.0).into())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Access {
    /// The path beneath which the proxy shows the app, with no slash at its end.
    pub(crate) fn base(&self) -> &str {
        self.public_url.as_ref().map_or("", |url| url.path().trim_end_matches('/'))
    }

    fn may_read(&self, headers: &HeaderMap) -> bool {
        self.read.is_none() || offers(headers, &self.read) || offers(headers, &self.write)
    }

    fn knows_host(&self, host: &str) -> bool {
        let Ok(host) = Authority::from_str(host) else { return false };
        let public = self.public_url.as_ref().and_then(Url::host_str);
        [Some("localhost"), public].into_iter().flatten().any(|known| known.eq_ignore_ascii_case(host.host()))
            || host.host().trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    fn knows_origin(&self, origin: &str, host: &str) -> bool {
        origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
            || self.public_url.as_ref().is_some_and(|url| url.origin().ascii_serialization() == origin)
    }
}

/// Keeps other sites out, and marks every answer as not theirs to use.
pub(crate) async fn origin(
    State((access, on_loopback)): State<(Arc<Access>, bool)>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (headers, forbidden) = (request.headers(), |why: &str| Err(Refusal(StatusCode::FORBIDDEN, why.to_owned())));
    let host = text(headers, "host").unwrap_or_default();
    // A site can point its own name at 127.0.0.1. Its requests then carry that name.
    if on_loopback && !access.knows_host(host) {
        return forbidden("this server answers only to localhost, and to the host that --public-url names");
    }
    // A link from a CI job or a chat has to open. It gets the app's page, which holds no data.
    let is_link = text(headers, "sec-fetch-dest") == Some("document")
        && request.method().is_safe()
        && request.extensions().get::<MatchedPath>().is_none();
    let is_foreign = text(headers, "sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site))
        || text(headers, "origin").is_some_and(|origin| !access.knows_origin(origin, host));
    if is_foreign && !is_link {
        return forbidden("this server answers no request from another site; behind a proxy, give it --public-url");
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        ("content-security-policy", CONTENT_POLICY),
        ("x-content-type-options", "nosniff"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "same-origin"),
        (header::CACHE_CONTROL.as_str(), "no-cache"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    Ok(response)
}

pub(crate) async fn reader(State(access): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    if !access.may_read(request.headers()) {
        return Err(Refusal(StatusCode::UNAUTHORIZED, "reading from this server needs its token".to_owned()));
    }
    Ok(next.run(request).await)
}

pub(crate) async fn writer(State(access): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let refusal = if access.write.is_none() {
        Refusal(StatusCode::FORBIDDEN, "this server takes no writes; start it with NODEPROOF_TOKEN set".to_owned())
    } else if !offers(request.headers(), &access.write) {
        Refusal(StatusCode::UNAUTHORIZED, "writing to this server needs its token, and that is not it".to_owned())
    } else {
        return Ok(next.run(request).await);
    };
    Err(refusal)
}

/// What the caller may do, so that a client can ask for a token before it sends an archive.
pub(crate) async fn describe(State(access): Shared, headers: HeaderMap) -> Json<Value> {
    let (read, write) = (access.may_read(&headers), offers(&headers, &access.write));
    Json(json!({ "read": read, "write": write, "writable": access.write.is_some() }))
}
