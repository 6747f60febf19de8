//! `push`: sends a run to a server, and gives its link there.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use nodeproof_analysis::history::Imported;
use nodeproof_model::text::{head, printable};
use nodeproof_runner::Error;
use nodeproof_store::Store;
use reqwest::{Client, RequestBuilder, StatusCode, header, redirect::Policy};
use serde_json::{Value, json};
use url::{Host, Url};

use crate::{
    github,
    output::{Exit, Format, note},
    report::lists,
};

/// Before each further attempt. An import may be repeated, so it does no harm if an earlier one did arrive.
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

#[derive(clap::Args)]
pub struct Flags {
    /// A run's id, or latest
    run: String,
    /// The server's address
    #[arg(long, env = "NODEPROOF_SERVER", value_name = "URL", value_parser = crate::serve::server_url)]
    to: Url,
    /// The server's token for writing
    #[arg(long, env = "NODEPROOF_TOKEN", hide_env_values = true)]
    token: String,
}

pub async fn run(Flags { run, to, token }: Flags, store: &Store, format: Format) -> Result<Exit, Error> {
    let token = token.trim();
    token.parse::<nodeproof_server::Token>().map_err(|why| Error::Usage(format!("--token: {why}")))?;
    let (archive, server) = (store.export(&crate::history::resolve(store, run)?)?, to.as_str().trim_end_matches('/'));
    let client = client(&to).context("making an HTTP client")?;
    // A server that refuses a token hangs up on the archive, and its reason could be lost.
    let access = ask(server, || client.get(format!("{server}/api/access")).bearer_auth(token)).await?;
    let archive = if access["write"] == true { archive } else { Vec::new() };
    let post = || {
        client.post(format!("{server}/api/import")).bearer_auth(token).header(header::CONTENT_TYPE, "application/zip")
    };
    let answer = ask(server, || post().body(archive.clone())).await?;

    let imported: Imported =
        serde_json::from_value(answer).with_context(|| format!("{server} is not a nodeproof server"))?;
    let id =
        imported.added.iter().chain(&imported.unchanged).next().with_context(|| format!("{server} took no run"))?;
    let url = format!("{server}/runs/{}", url::form_urlencoded::byte_serialize(id.as_bytes()).collect::<String>());
    github::link(&url);
    let result = json!({ "added": imported.added, "unchanged": imported.unchanged, "url": url });
    Ok(format.print(&result, |_| format!("{}\n{url}", lists::imported(&imported))).map(|()| Exit::SUCCESS)?)
}

fn client(to: &Url) -> reqwest::Result<Client> {
    nodeproof_host::init_tls();
    let is_local = match to.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    if !is_local && to.scheme() == "http" {
        note("The token goes to this server in the clear; an https:// address would protect it.");
    }
    let client = Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(300));
    if is_local { client.no_proxy() } else { client }.redirect(Policy::none()).build()
}

async fn ask(server: &str, request: impl Fn() -> RequestBuilder) -> Result<Value, Error> {
    let mut pauses = PAUSES.into_iter();
    loop {
        match (attempt(server, request()).await, pauses.next()) {
            (Err(Error::Harness(_)), Some(pause)) => tokio::time::sleep(pause).await,
            (outcome, _) => return outcome,
        }
    }
}

async fn attempt(server: &str, request: RequestBuilder) -> Result<Value, Error> {
    let silent = |error| anyhow!("{server} does not answer: {}", anyhow::Error::new(error).root_cause());
    let response = request.send().await.map_err(silent)?;
    let (status, location) = (response.status(), response.headers().get(header::LOCATION).cloned());
    let answer = serde_json::from_slice::<Value>(&response.bytes().await.map_err(silent)?).ok();
    let why = match (answer, location) {
        (Some(answer), _) if status.is_success() => return Ok(answer),
        (Some(Value::Object(answer)), _) if answer.contains_key("error") => {
            answer["error"].as_str().unwrap_or_default().to_owned()
        }
        (_, Some(location)) => format!("it redirects to {}", String::from_utf8_lossy(location.as_bytes())),
        _ if status == StatusCode::PAYLOAD_TOO_LARGE => "a proxy before it limits the size of requests".to_owned(),
        _ => "that is not how a nodeproof server answers".to_owned(),
    };
    let message = format!("{server} answered {status}: {}", printable(&head(&why, 1_000)));
    Err(if status.is_server_error() { Error::Harness(anyhow!(message)) } else { Error::Usage(message) })
}
