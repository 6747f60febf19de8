//! The container in which an image is put together, and what one that was cut short leaves.

use std::{fs, io::Read, path::PathBuf, time::Duration};

use anyhow::Result;
use nodeproof_host::{Home, Lock, process, sha256};
use nodeproof_provision::Engine;

pub(crate) const LIMIT: Duration = Duration::from_secs(10 * 60);
pub(crate) const PRELOAD: &str = include_str!("../assets/preload.sh");
const ENTRYPOINT: &str = r#"ENTRYPOINT ["/usr/local/bin/entrypoint", "/sbin/init"]"#;
const STARTING: &str = "starting.lock";
const REPOSITORY: &str = "localhost/nodeproof-node";

/// The sole right to build the image with a tag.
pub(crate) struct Builder<'a> {
    home: &'a Home,
    engine: &'a Engine,
    tag: &'a str,
    _lock: Lock,
}

pub(crate) fn reference(tag: &str) -> String {
    format!("{REPOSITORY}:{tag}")
}

impl<'a> Builder<'a> {
    pub async fn new(home: &'a Home, engine: &'a Engine, tag: &'a str) -> Result<Builder<'a>> {
        let lock = Lock::wait(&lock_file(home, tag)?, 4 * LIMIT).await?;
        Ok(Builder { home, engine, tag, _lock: lock })
    }

    /// The name for an image that is only a step on the way.
    pub fn base(&self) -> String {
        reference(&format!("{}-base", self.tag))
    }

    fn directory(&self) -> Result<PathBuf> {
        self.home.cache(&format!("{}/{}", place(self.engine), self.tag))
    }

    fn container(&self) -> String {
        format!("nodeproof-build-{}", self.tag)
    }

    /// An empty directory. For as long as it is there, a build is under way or has been cut short.
    pub async fn begin(&self) -> Result<PathBuf> {
        self.clean_up().await?;
        self.directory()
    }

    async fn docker(&self, arguments: &[&str]) -> Result<()> {
        process::output(self.engine.cli().args(arguments), LIMIT).await.map(drop)
    }

    /// Starts from an image, runs `first` and then preloads each archive, and commits the result under the tag.
    pub async fn commit(&self, from: &str, first: &[&str], archives: Vec<Box<dyn Read + Send>>) -> Result<()> {
        let (name, lifetime) = (self.container(), LIMIT.as_secs().to_string());
        // It removes itself in the end, should no one get to do so.
        let options = ["--detach", "--rm", "--privileged", "--network=none", "--volume=/var", "--entrypoint=sleep"];
        let mut run = self.engine.cli();
        run.args(["run", "--name", &name]).args(options).args([from, &lifetime]);
        // The container may appear after this command has been ended, so it is not ended, and cleanup waits for it.
        let (child, group) = process::spawn_with(&mut run, Lock::for_child(&self.directory()?.join(STARTING))?)?;
        tokio::spawn(process::finish("docker run", child, group, LIMIT)).await??;
        let node = self.engine.node(&name);
        node.run(first).await?;
        for archive in archives {
            node.feed(&["sh", "-c", PRELOAD], archive, LIMIT).await?;
        }
        self.docker(&["commit", "--change", ENTRYPOINT, "--change", "CMD []", &name, &reference(self.tag)]).await
    }

    pub async fn clean_up(&self) -> Result<()> {
        drop(Lock::wait(&self.directory()?.join(STARTING), LIMIT / 10).await?);
        self.engine.remove_container(&self.container()).await?;
        self.docker(&["image", "rm", "--force", &self.base()]).await?;
        Ok(fs::remove_dir_all(self.directory()?)?)
    }
}

fn lock_file(home: &Home, tag: &str) -> Result<PathBuf> {
    Ok(home.cache("locks")?.join(format!("node-{tag}")))
}

/// In the cache. Engines share that, and each has builds of its own.
fn place(engine: &Engine) -> String {
    format!("builds/{}", &sha256(engine.address())[..12])
}

/// Removes what builds that were cut short have left on an engine and in the cache. One that is going is left alone.
pub async fn clear_cut_builds(home: &Home, engine: &Engine) -> Result<()> {
    let begun = fs::read_dir(home.cache("builds")?.with_file_name(place(engine))).into_iter().flatten().flatten();
    for tag in begun.filter_map(|entry| entry.file_name().into_string().ok()) {
        if let Some(lock) = Lock::try_exclusive(&lock_file(home, &tag)?)? {
            Builder { home, engine, tag: &tag, _lock: lock }.clean_up().await?;
        }
    }
    Ok(())
}
