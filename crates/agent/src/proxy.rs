//! HTTP proxies: trying the one that the environment names, and playing one that refuses.

use std::{env, io, net::SocketAddr};

use nodeproof_agent::measure::BRIEF;
use nodeproof_names::{ErrorKind, ProbeError};
use tokio::net::TcpListener;

use crate::{dns::Resolver, http, net, server};

/// Does what kubeadm would do for `https://host:port`, up to the point where TLS begins.
pub async fn tunnel(host: &str, port: u16) -> Result<String, ProbeError> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .find_map(|name| env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let Some(proxy) = variable("HTTPS_PROXY").filter(|_| !is_exempt(host, &variable("NO_PROXY").unwrap_or_default()))
    else {
        return Ok("no proxy applies".to_owned());
    };
    // The user and password are neither sent nor shown.
    let authority = proxy.split_once("://").map_or(&*proxy, |(_, rest)| rest).rsplit('@').next().unwrap_or_default();
    let authority = authority.trim_end_matches('/');
    connect(authority, host, port)
        .await
        .map_err(|error| error.kind.error(format!("the proxy {authority}: {}", error.message)))
}

/// Go's rules for names in `NO_PROXY`.
fn is_exempt(host: &str, list: &str) -> bool {
    list.split(',').map(|entry| entry.trim().split(':').next().unwrap_or_default()).any(|entry| {
        let domain = entry.trim_start_matches(['*', '.']);
        entry == "*" || entry == host || !domain.is_empty() && host.ends_with(&format!(".{domain}"))
    })
}

async fn connect(proxy: &str, host: &str, port: u16) -> Result<String, ProbeError> {
    let (name, proxy_port) =
        proxy.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?))).unwrap_or((proxy, 80));
    let name = if name == "localhost" { "127.0.0.1" } else { name.trim_matches(['[', ']']) };
    let (stream, _) = net::connect((Resolver::of_pod().address_of(name).await?, proxy_port).into(), BRIEF).await?;
    match http::ask(stream, &format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n"), BRIEF).await? {
        (200, _) => Ok(format!("tunnelled through {proxy}")),
        (code, _) => Err(ErrorKind::Http.error(format!("answered HTTP {code}"))),
    }
}

/// Answers every request with 403, as a company's proxy does for a host that it does not know.
pub async fn refuse(address: SocketAddr) -> io::Result<()> {
    server::accept(TcpListener::bind(address).await?, |stream| http::respond(stream, "403 Forbidden", String::new()))?;
    std::future::pending().await
}

#[cfg(test)]
mod tests {
    use super::is_exempt;

    #[test]
    fn no_proxy_matches_whole_names_and_domains() {
        for list in ["*", "a, api.corp", ".corp", "corp", "*.corp", "api.corp:6443"] {
            assert!(is_exempt("api.corp", list), "{list}");
        }
        for list in ["", ",", "pi.corp", "api", "10.0.0.0/8"] {
            assert!(!is_exempt("api.corp", list), "{list}");
        }
    }
}
