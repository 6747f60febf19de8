//! The web report in headless Chromium, on runs that were recorded on real clusters.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use fantoccini::{Client, ClientBuilder, Locator, elements::Element};
use hyper_util::client::legacy::connect::HttpConnector;
use nodeproof_e2e::{Sandbox, await_line, fixture};
use nodeproof_host::{process, retry};
use nodeproof_model::{Probe, Verdict};
use serde_json::json;
use tokio::process::{Child, Command};

const PATIENCE: Duration = Duration::from_secs(30);

struct Page {
    client: Client,
    url: String,
    server: Child,
    /// Dropping the group ends the driver and its browser.
    _driver: (Child, process::Group, tempfile::TempDir),
}

impl Page {
    async fn open(sandbox: &Sandbox, path: &str) -> Result<Page> {
        let ((server, url), profile) = (sandbox.serve().await?, tempfile::tempdir()?);
        let (mut driver, group) =
            process::spawn(Command::new("chromedriver").arg("--port=0").env("TMPDIR", profile.path()))?;
        let line = await_line(driver.stdout.as_mut(), "started successfully on port").await?;
        let port = line.trim_end_matches('.').rsplit(' ').next().context("no port")?;

        let mut flags =
            vec!["--headless", "--disable-gpu", "--disable-quic", "--disable-component-update", "--no-proxy-server"];
        flags.extend(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        flags.push("--window-size=1280,1000");
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let capabilities = [("goog:chromeOptions".to_owned(), json!({ "args": flags }))].into_iter().collect();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder.capabilities(capabilities).connect(&format!("http://127.0.0.1:{port}")).await?;
        client.goto(&format!("{url}{path}")).await?;
        Ok(Page { client, url, server, _driver: (driver, group, profile) })
    }

    async fn find(&self, css: &str) -> Result<Element> {
        self.client.wait().at_most(PATIENCE).for_element(Locator::Css(css)).await.context(css.to_owned())
    }

    async fn shows(&self, css: &str, wanted: &str) -> Result<()> {
        retry(PATIENCE, &format!("waiting for {wanted:?} in {css}"), || async {
            let text = self.client.find(Locator::Css(css)).await?.text().await?;
            ensure!(text.contains(wanted), "it says {text:?}");
            Ok(())
        })
        .await
    }

    async fn count(&self, css: &str) -> Result<usize> {
        Ok(self.client.find_all(Locator::Css(css)).await?.len())
    }
}

#[tokio::test]
async fn from_the_list_to_a_failed_cell_and_back() -> Result<()> {
    let (sandbox, run) = (Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    let (page, worker) = (Page::open(&sandbox, "/").await?, &run.workers[0].name);
    page.shows(".runs", "api-blocked-for-pods").await?;
    assert_eq!(page.count(".runs tbody tr").await?, fs::read_dir(sandbox.store())?.count());

    page.find(&format!(".runs a[href$='{}']", run.id)).await?.click().await?;
    page.shows("h1", "1 of 2 workers proved").await?;
    page.shows(".cause", &format!("api-blocked-for-pods on {worker}")).await?;
    assert_eq!((page.count(".cell").await?, page.count(".cell.fail").await?), (run.results.len(), 1));
    page.shows(".matrix tbody tr:nth-child(1) th", "quarantined").await?;
    page.shows(".matrix tbody tr:nth-child(2) th", "released").await?;

    page.find(&format!(".cell[aria-label='api on {worker}: fail']")).await?.click().await?;
    page.shows("#detail .observations", "connect-timeout").await?;
    page.find("#detail summary").await?.click().await?;
    page.shows("#detail details", "Events:").await?;

    page.client.refresh().await?;
    page.shows("#detail h2", &format!("api on {worker}")).await?;
    page.client.back().await?;
    page.find("main:not(:has(#detail)) .matrix").await.map(drop)
}

#[tokio::test]
async fn a_pass_on_the_routed_network_says_what_was_not_tested() -> Result<()> {
    let (sandbox, run) = (Sandbox::with_fixtures()?, fixture(Verdict::Pass)?);
    let page = Page::open(&sandbox, &format!("/runs/{}?node={}&probe=policy", run.id, run.workers[0].name)).await?;
    page.shows("#detail", "does not enforce NetworkPolicy").await?;
    page.shows(".fallback", "Calico and NetworkPolicy were not tested").await?;
    assert_eq!(page.count(".cell.fail, .cause").await?, 0);
    Ok(())
}

#[tokio::test]
async fn text_from_a_cluster_stays_text() -> Result<()> {
    const MARKUP: &str = "<b id=planted>bold</b>";
    let (sandbox, mut run) = (Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    (run.scenario, run.causes[0].fix, run.error) = (MARKUP.into(), MARKUP.into(), Some(MARKUP.into()));
    run.results.iter_mut().for_each(|result| result.reason = Some(MARKUP.into()));
    let (directory, worker) = (sandbox.store().join(&run.id), &run.workers[0].name);
    fs::write(directory.join("run.json"), json!(run).to_string())?;
    fs::write(directory.join("evidence").join(&run.result(worker, Probe::Api).unwrap().evidence[0].file), MARKUP)?;

    let page = Page::open(&sandbox, &format!("/runs/{}?node={worker}&probe=api", run.id)).await?;
    page.find("#detail summary").await?.click().await?;
    for place in ["main header", "pre.error", ".cause", "#detail > pre", "#detail details"] {
        page.shows(place, MARKUP).await?;
    }
    assert_eq!(page.count("#planted").await?, 0);
    Ok(())
}

#[tokio::test]
async fn emptiness_and_errors_are_said_in_words() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut page = Page::open(&sandbox, "/").await?;
    page.shows("main", "No runs yet").await?;
    page.client.goto(&format!("{}/runs/nothing", page.url)).await?;
    page.shows("main", "has no run \"nothing\"").await?;
    page.server.kill().await?;
    page.find(".brand").await?.click().await?;
    page.shows("main", "The server does not answer").await
}
