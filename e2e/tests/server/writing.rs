//! `push`, and imports over HTTP.

use std::fs;

use anyhow::Result;
use nodeproof_e2e::{Sandbox, await_line, finish, fixture};
use nodeproof_model::{Run, Verdict};
use reqwest::Method;
use tokio::io::AsyncWriteExt;

use crate::{Server, answer, json};

#[tokio::test]
async fn a_push_arrives_once_and_is_linked_to() -> Result<()> {
    let (job, team, run) = (Sandbox::with_fixtures()?, Sandbox::new()?, fixture(Verdict::Fail)?);
    let server = Server::of(&team, "--token secret").await?;
    let link = format!("{}/runs/{}", server.url, run.id);
    for outcome in ["added", "unchanged"] {
        let mut push = job.command(&format!("push {} --output json", run.id))?;
        push.env("NODEPROOF_SERVER", format!("{}/", server.url)).env("NODEPROOF_TOKEN", "secret\n");
        let printed = finish(push.env("GITHUB_STEP_SUMMARY", "summary").spawn()?, "").await?.expect(0)?;
        let printed: serde_json::Value = serde_json::from_str(&printed)?;
        assert!(printed[outcome][0] == *run.id && printed["url"] == link, "{printed}");
    }
    assert!(fs::read_to_string(job.path("summary"))?.contains(&format!("](<{link}>)")));
    assert_eq!(json(server.get("/api/runs")).await?["runs"][0]["id"], *run.id);

    job.put(&Run { verdict: Verdict::Pass, ..run.clone() })?;
    let push = |token| format!("push {} --to {} --token {token} --output json", run.id, server.url);
    assert!(job.run(&push("secret")).await?.expect(2)?.contains("409 Conflict: the upload/"));
    assert!(
        job.run(&push("wrong")).await?.expect(2)?.contains("401 Unauthorized: writing to this server needs its token")
    );
    assert_eq!(team.probe("show latest", 0).await?, run);

    let line = push("secret");
    drop(server);
    assert!(job.run(&line).await?.expect(3)?.contains("does not answer"));
    Ok(())
}

#[tokio::test]
async fn a_form_s_paths_stay_inside_and_a_large_upload_is_refused_unread() -> Result<()> {
    let (team, run) = (Sandbox::new()?, serde_json::json!(fixture(Verdict::Pass)?));
    let server = Server::of(&team, "--token secret").await?;
    let post = || server.request(Method::POST, "/api/import").bearer_auth("secret");
    let form = |name: &str| {
        let body = format!(
            "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{name}\"\r\n\r\n{run}\r\n--b--\r\n"
        );
        post().header("Content-Type", "multipart/form-data; boundary=b").body(body)
    };
    for (request, status, why) in [
        (form("../run.json"), 400, "escapes"),
        (form("notes.txt"), 400, "holds no run"),
        (post().body("text"), 400, "the upload is not a zip"),
        (form("folder/run/run.json"), 200, "\"added\":[\"2026"),
    ] {
        let (found, body) = answer(request).await?;
        assert!(found == status && body.contains(why), "{why}: {found} {body}");
    }
    let mut stream = tokio::net::TcpStream::connect(server.url.trim_start_matches("http://")).await?;
    let head =
        "POST /api/import HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer secret\r\nContent-Length: 300000000";
    stream.write_all(format!("{head}\r\n\r\n").as_bytes()).await?;
    await_line(Some(stream), "HTTP/1.1 413").await.map(drop)
}
