//! An authenticated TLS request to the API server, as any controller in a pod would make it.

use std::{
    fs,
    io::{Read, Write},
    sync::Arc,
};

use nodeproof_names::{ErrorKind, ProbeError};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};

use crate::{dns::Resolver, net};

const CREDENTIALS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// Every authenticated user may ask this, and the answer shows that the token was accepted.
const REVIEW: &str = r#"{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}"#;

pub fn who_am_i(host: &str, port: u16, user: &str) -> Result<String, ProbeError> {
    let credential = |name: &str| {
        fs::read_to_string(format!("{CREDENTIALS}/{name}"))
            .map_err(|error| ErrorKind::Io.error(format!("the pod's {name} cannot be read: {error}")))
    };
    let (ca, token) = (credential("ca.crt")?, credential("token")?);
    let address = Resolver::of_pod().address_of(host)?;
    let tls = session(host.trim_end_matches('.'), &ca).map_err(|error| ErrorKind::Tls.error(error))?;
    let mut stream = StreamOwned::new(tls, net::connect((address, port).into(), 3 * net::ATTEMPT)?);

    // HTTP/1.0 ends the body by closing the connection, so there are no chunks to decode.
    let request = format!(
        "POST /apis/authentication.k8s.io/v1/selfsubjectreviews HTTP/1.0\r\nAuthorization: Bearer {}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{REVIEW}",
        token.trim(),
        REVIEW.len()
    );
    stream.write_all(request.as_bytes()).map_err(net::typed)?;
    let mut response = Vec::new();
    match stream.take(64 * 1024).read_to_end(&mut response) {
        // Some proxies close without a TLS goodbye. A cut body still fails to parse.
        Err(error) if response.is_empty() || error.kind() != std::io::ErrorKind::UnexpectedEof => {
            Err(net::typed(error))
        }
        _ => check_response(&response, user),
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and links statically")]
fn session(host: &str, ca: &str) -> Result<ClientConnection, Box<dyn std::error::Error>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    let config = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(ClientConnection::new(Arc::new(config), ServerName::try_from(host.to_owned())?)?)
}

fn check_response(bytes: &[u8], user: &str) -> Result<String, ProbeError> {
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(body)) = response.parse(bytes) else {
        return Err(ErrorKind::WrongAnswer.error("the reply is not HTTP"));
    };
    let code = response.code.unwrap_or_default();
    if !(200..300).contains(&code) {
        return Err(ErrorKind::Http.error(format!("HTTP {code} {}", response.reason.unwrap_or_default())));
    }
    let review: serde_json::Value = serde_json::from_slice(&bytes[body..]).unwrap_or_default();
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
