//! As much of HTTP and TLS as one request takes.

use std::{io, net::Ipv6Addr, sync::Arc, time::Duration};

use nodeproof_agent::measure::{Answer, PATIENCE, Tried};
use nodeproof_names::{ErrorKind, ProbeError};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    pki_types::{CertificateDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{dns::Resolver, net};

const LONGEST_HEAD: u64 = 64 << 10;

/// Like the kubelet's probes, it reads no body, follows no redirect and takes any certificate.
pub async fn get(tls: bool, (host, port): (&str, u16), path: &str, status: Option<u16>, patience: Duration) -> Tried {
    let address = (Resolver::of_pod().address_of(host).await?, port).into();
    let (stream, resent) = net::connect(address, PATIENCE).await?;
    let mut authority = if host.parse::<Ipv6Addr>().is_ok() { format!("[{host}]") } else { host.to_owned() };
    authority.extend((port != if tls { 443 } else { 80 }).then(|| format!(":{port}")));
    let request = format!(
        "GET {path} HTTP/1.1\r\nHost: {authority}\r\nUser-Agent: nodeproof\r\nAccept: */*\r\nConnection: close\r\n\r\n"
    );
    let (code, reason) = match tls {
        true => ask(secure(stream, host, None, patience).await?, &request, patience).await?,
        false => ask(stream, &request, patience).await?,
    };
    let text = format!("HTTP {code} {reason}");
    match status {
        Some(wanted) if code != wanted => Err(ErrorKind::Http.error(format!("{text}, not {wanted}"))),
        None if !(200..400).contains(&code) => Err(ErrorKind::Http.error(text)),
        _ => Ok(Answer { text, resent }),
    }
}

/// Gives the status and its reason.
pub async fn ask(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    request: &str,
    patience: Duration,
) -> Result<(u16, String), ProbeError> {
    let exchange = async {
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        read_head(&mut stream).await
    };
    head_of(&net::within(patience, exchange).await?).map(|(code, reason, _)| (code, reason))
}

/// It may read on into the body.
async fn read_head(stream: impl AsyncRead + Unpin) -> io::Result<Vec<u8>> {
    let (mut stream, mut head) = (stream.take(LONGEST_HEAD), Vec::with_capacity(1024));
    let is_whole = |head: &[u8]| head.windows(3).any(|end| end == b"\n\r\n" || end.ends_with(b"\n\n"));
    while !is_whole(&head) && stream.read_buf(&mut head).await? > 0 {}
    if head.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(head) }
}

/// The status, its reason and what follows the head.
pub fn head_of(bytes: &[u8]) -> Result<(u16, String, &[u8]), ProbeError> {
    let mut headers = [httparse::EMPTY_HEADER; 256];
    let mut response = httparse::Response::new(&mut headers);
    let Ok(httparse::Status::Complete(body)) = response.parse(bytes) else {
        return Err(ErrorKind::WrongAnswer.error("the reply is not HTTP"));
    };
    Ok((response.code.unwrap_or_default(), response.reason.unwrap_or_default().to_owned(), &bytes[body..]))
}

pub async fn respond(mut stream: TcpStream, status: &str, body: String) -> io::Result<()> {
    timeout(10 * PATIENCE, read_head(&mut stream)).await??;
    let length = body.len();
    stream
        .write_all(
            format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{body}").as_bytes(),
        )
        .await
}

/// Verifies the server by `ca`, in PEM. With none, any server will do, so nothing secret may be sent.
pub async fn secure(
    stream: TcpStream,
    host: &str,
    ca: Option<&str>,
    patience: Duration,
) -> Result<TlsStream<TcpStream>, ProbeError> {
    let name = ServerName::try_from(host.trim_end_matches('.').to_owned()).map_err(|why| ErrorKind::Tls.error(why))?;
    let config = config(ca).map_err(|error| ErrorKind::Tls.error(error))?;
    net::within(patience, TlsConnector::from(Arc::new(config)).connect(name, stream)).await
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is small and links statically")]
fn config(ca: Option<&str>) -> Result<ClientConfig, rustls::Error> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let anyone = Anyone(provider.signature_verification_algorithms.supported_schemes());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let Some(ca) = ca else {
        return Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(anyone)).with_no_client_auth());
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca.as_bytes()).flatten());
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

#[derive(Debug)]
struct Anyone(Vec<SignatureScheme>);

type Signature = Result<HandshakeSignatureValid, rustls::Error>;

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer, _: &DigitallySignedStruct) -> Signature {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::server;

    async fn got(status: &'static str, wanted: Option<u16>) -> Result<String, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = server::accept(listener, move |stream| respond(stream, status, "x".repeat(9 << 20))).unwrap().port();
        let answer = get(false, ("127.0.0.1", port), "/", wanted, 10 * PATIENCE).await;
        answer.map(|it| it.text).map_err(|error| error.message)
    }

    #[tokio::test]
    async fn the_status_decides_and_the_body_is_not_read() {
        assert_eq!(got("302 Found", None).await, Ok("HTTP 302 Found".into()));
        assert_eq!(got("503 Down", None).await, Err("HTTP 503 Down".into()));
        assert_eq!(got("401 Who", Some(401)).await, Ok("HTTP 401 Who".into()));
        assert_eq!(got("200 OK", Some(401)).await, Err("HTTP 200 OK, not 401".into()));
        assert_eq!(got("nonsense", None).await, Err("the reply is not HTTP".into()));
    }
}
