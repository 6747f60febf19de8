//! An authenticated TLS request to the API server, as any controller in a pod would make it.

use std::{fs, time::Duration};

use nodeproof_agent::measure::{Answer, PATIENCE, Tried};
use nodeproof_names::{ErrorKind, ProbeError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{dns::Resolver, http, net};

const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Every authenticated user may ask this, and the answer shows that the token was accepted.
const REVIEW: &str = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;

pub async fn who_am_i(host: &str, port: u16, user: &str, patience: Duration) -> Tried {
    let credential = |name: &str| {
        fs::read_to_string(format!("{CREDENTIALS}/{name}"))
            .map_err(|error| ErrorKind::Io.error(format!("the pod's {name} cannot be read: {error}")))
    };
    let (ca, token) = (credential("ca.crt")?, credential("token")?);
    let (stream, resent) = net::connect((Resolver::of_pod().address_of(host).await?, port).into(), patience).await?;
    let mut stream = http::secure(stream, host, Some(&ca), PATIENCE).await?;

    // HTTP/1.0 ends the body by closing the connection, so there are no chunks to decode.
    let request = format!(
        "POST /apis/authentication.k8s.io/v1/selfsubjectreviews HTTP/1.0\r\nAuthorization: Bearer {}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{REVIEW}",
        token.trim(),
        REVIEW.len()
    );
    let mut response = Vec::new();
    let ask = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        stream.take(64 * 1024).read_to_end(&mut response).await
    };
    match net::within(PATIENCE, ask).await {
        // Some proxies close without a TLS goodbye. A cut body still fails to parse.
        Err(error) if response.is_empty() || error.kind != ErrorKind::Reset => Err(error),
        _ => check_response(&response, user).map(|text| Answer { text, resent }),
    }
}

fn check_response(bytes: &[u8], user: &str) -> Result<String, ProbeError> {
    let (code, reason, body) = http::head_of(bytes)?;
    if !(200..300).contains(&code) {
        return Err(ErrorKind::Http.error(format!("HTTP {code} {reason}")));
    }
    let review: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    match review["status"]["userInfo"]["username"].as_str() {
        Some(name) if name == user => Ok(format!("authenticated as {name}")),
        other => Err(ErrorKind::WrongAnswer.error(format!("known as {}, not as {user}", other.unwrap_or("no one")))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_name_is_a_pass() {
        let kind = |text: &str| check_response(text.as_bytes(), "me").map_err(|error| error.kind);
        let review =
            |name| format!("HTTP/1.0 201 Created\r\n\r\n{{\"status\":{{\"userInfo\":{{\"username\":\"{name}\"}}}}}}");
        assert_eq!(kind(&review("me")), Ok("authenticated as me".into()));
        assert_eq!(kind(&review("system:anonymous")), Err(ErrorKind::WrongAnswer));
        assert_eq!(kind("HTTP/1.0 200 OK\r\n\r\n<html>"), Err(ErrorKind::WrongAnswer));
        assert_eq!(kind("HTTP/1.0 401 Unauthorized\r\n\r\n"), Err(ErrorKind::Http));
        assert_eq!(kind(""), Err(ErrorKind::WrongAnswer));
    }
}
