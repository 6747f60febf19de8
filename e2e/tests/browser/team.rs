//! A team's server: private, behind nginx, and fed by drag and drop.

use anyhow::Result;
use nodeproof_e2e::{Sandbox, fixture, in_package, nginx::Nginx};
use nodeproof_model::Verdict;

use crate::{ENTER, Page};

#[tokio::test]
async fn a_private_server_beneath_a_path_takes_a_zip_and_a_folder() -> Result<()> {
    let (team, job, run) = (Sandbox::new()?, Sandbox::with_fixtures()?, fixture(Verdict::Fail)?);
    job.run(&format!("export {} --out run.zip", run.id)).await?.expect(0)?;
    let port = Nginx::free_port()?;
    let mut page =
        Page::blank(&team, &format!("--token w --read-token r --public-url http://127.0.0.1:{port}/nodeproof/"))
            .await?;
    let nginx = Nginx::start(port, &page.url).await?;
    page.url.clone_from(&nginx.url);

    // As from a CI job's page, which is another site.
    page.client.goto(&format!("data:text/html,<a href='{}/'>report</a>", page.url)).await?;
    page.follow("report").await?;
    page.shows("main", "This server is private").await?;
    page.write("[type=password]", &format!("r{ENTER}")).await?;
    page.shows("main", "No runs yet").await?;

    page.drop_files(&[job.path("run.zip")]).await?;
    page.shows("main", "A token is needed").await?;
    page.write("[type=password]", &format!("w{ENTER}")).await?;
    page.shows(".outcome", &format!("Added 1 run {} new", run.id)).await?;

    page.drop_files(&[job.store()]).await?;
    page.shows(".outcome", &format!("{} there already", run.id)).await?;
    page.has(".outcome a", std::fs::read_dir(in_package("fixtures"))?.count()).await?;

    std::fs::write(job.path("broken.zip"), "text")?;
    page.write("[type=file]", &job.path("broken.zip").display().to_string()).await?;
    page.shows(".outcome", "Nothing was imported The upload/broken.zip is not a zip").await?;

    page.go(&format!("/runs/{}?probe=api", run.id)).await?;
    page.click("#detail .files a").await?;
    page.shows(".log", "Events:").await?;
    page.follow("Forget token").await?;
    page.shows("main", "This server is private").await
}
