//! Every error that the API gives: a status, and `{"error": …}`.

use axum::{
    Json,
    extract::multipart::MultipartError,
    http::{StatusCode, header},
    response::{AppendHeaders, IntoResponse, Response},
};
use nodeproof_store::Error;
use serde_json::json;

pub(crate) struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn internal(error: impl ToString) -> Refusal {
        Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge = (self.0 == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
        (self.0, AppendHeaders(challenge), Json(json!({ "error": self.1 }))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        let status = match error {
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Refused(_) => StatusCode::BAD_REQUEST,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Newer { .. } | Error::Damaged { .. } | Error::Io { .. } | Error::Index(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        Refusal(status, error.to_string())
    }
}

impl From<MultipartError> for Refusal {
    fn from(error: MultipartError) -> Refusal {
        Refusal(error.status(), error.body_text())
    }
}

/// Gives axum's own refusals, such as of a query that does not parse, the form of ours.
pub(crate) async fn as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|kind| kind == "application/json") {
        return response;
    }
    let body = axum::body::to_bytes(response.into_body(), 1 << 16).await.ok().filter(|body| !body.is_empty());
    Refusal(status, body.map_or_else(|| status.to_string(), |body| String::from_utf8_lossy(&body).into_owned()))
        .into_response()
}
