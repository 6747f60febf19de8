//! Who gets an answer, directly and through a real nginx.

use anyhow::Result;
use nodeproof_e2e::{Sandbox, fixture, nginx::Nginx};
use nodeproof_model::Verdict;
use reqwest::Method;

use crate::{Server, answer, json};

const READS: [&str; 11] = [
    "/api/runs",
    "/api/runs/latest",
    "/api/runs/latest/logs",
    "/api/runs/latest/log?file=events.jsonl",
    "/api/runs/20261225-104902-780456d4f2/evidence/003-all-pods.txt",
    "/api/runs/latest/export.zip",
    "/api/runs/latest/export.html",
    "/api/facets",
    "/api/compare?head=latest&base=latest",
    "/api/failures",
    "/metrics",
];

#[tokio::test]
async fn writes_need_their_token_and_are_off_without_one() -> Result<()> {
    let sandbox = Sandbox::with_fixtures()?;
    for (flags, token, status) in [
        ("", "", 403),
        ("--token=", "", 403),
        ("--read-token r", "r", 403),
        ("--token w", "", 401),
        ("--token w", "W", 401),
        ("--token w --read-token r", "r", 401),
    ] {
        let server = Server::of(&sandbox, flags).await?;
        for (method, path) in [(Method::POST, "/api/import"), (Method::PUT, "/api/failures/any/note")] {
            assert_eq!(
                answer(server.request(method, path).bearer_auth(token)).await?.0,
                status,
                "{flags} {token} {path}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_private_server_shows_no_run_without_a_token() -> Result<()> {
    let sandbox = Sandbox::with_fixtures()?;
    let server = Server::of(&sandbox, "--token w --read-token r").await?;
    for path in READS {
        for (token, status) in [("", 401), ("rr", 401), ("r", 200), ("w", 200)] {
            assert_eq!(answer(server.get(path).bearer_auth(token)).await?.0, status, "{path} {token}");
        }
    }
    assert_eq!((answer(server.get("/healthz")).await?.0, answer(server.get("/")).await?.0), (200, 200));
    Ok(())
}

#[tokio::test]
async fn another_site_gets_nothing_but_may_link_to_a_page() -> Result<()> {
    let sandbox = Sandbox::with_fixtures()?;
    let server = Server::of(&sandbox, "").await?;
    let link = [("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Dest", "document")];
    let foreign: [&[(&str, &str)]; 6] = [
        &[("Host", "rebound.test")],
        &[("Host", "localhost.rebound.test")],
        &[("Origin", "http://127.0.0.1:1")],
        &[("Origin", "null")],
        &[("Sec-Fetch-Site", "same-site")],
        &link,
    ];
    let with = |path, headers: &[(&str, &str)]| {
        headers.iter().fold(server.get(path), |get, (name, value)| get.header(*name, *value))
    };
    for (path, headers) in READS.into_iter().flat_map(|path| foreign.map(|headers| (path, headers))) {
        assert_eq!(answer(with(path, headers)).await?.0, 403, "{path} {headers:?}");
    }
    assert_eq!(answer(with("/runs/latest", &link)).await?.0, 200);
    assert_eq!(answer(with("/api/runs", &[("Origin", &server.url), ("Sec-Fetch-Site", "same-origin")])).await?.0, 200);
    Ok(())
}

#[tokio::test]
async fn behind_nginx_only_the_public_host_is_answered() -> Result<()> {
    let (team, job, run) = (Sandbox::new()?, Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    for (flags, status) in [("", 403), ("--public-url https://reports.test/nodeproof", 200)] {
        let server = Server::of(&team, &format!("--token w {flags}")).await?;
        let nginx = Nginx::start(Nginx::free_port()?, &server.url).await?;
        let get = |host| server.client.get(format!("{}/api/runs", nginx.url)).header("Host", host);
        assert_eq!(answer(get("reports.test").header("Origin", "https://reports.test")).await?.0, status, "{flags}");
        assert_eq!(answer(get("other.test")).await?.0, 403);
        if status == 200 {
            job.run(&format!("push {} --to {} --token w", run.id, nginx.url)).await?.expect(0)?;
            assert_eq!(json(server.get("/nodeproof/api/runs?limit=1")).await?["runs"][0]["id"], *run.id);
            assert_eq!(json(get("reports.test")).await?["runs"][0]["id"], *run.id);
        }
    }
    Ok(())
}
