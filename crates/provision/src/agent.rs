//! The agent as an image for pods, and as a program inside our own nodes.

use std::{io::Cursor, time::Duration};

use anyhow::{Context, Result, ensure};
use nodeproof_agent::{PATH_IN_IMAGE, Request};
use nodeproof_host::{
    archive::{Layer, Writer},
    process, sha256,
};
use serde_json::json;

use crate::{BRIEF, Engine, Node, images, random_text};

pub(crate) const PATH_IN_NODE: &str = "/usr/local/bin/nodeproof-agent";

/// The static Linux program that the binary carries.
#[derive(Clone, Copy, Debug)]
pub struct Agent {
    pub program: &'static [u8],
    /// As images name it.
    pub architecture: &'static str,
}

impl Agent {
    /// Named after its content, so a kept cluster never runs an older agent. No registry has this name.
    pub fn image(&self) -> String {
        format!("localhost/nodeproof-agent:{}", &sha256(self.program)[..12])
    }

    fn archive(&self, tag: &str) -> Result<Vec<u8>> {
        let mut layer = Layer::new(&std::env::temp_dir())?;
        layer.file(PATH_IN_IMAGE.trim_start_matches('/'), 0o755, self.program)?;
        let mut writer = Writer::new(Vec::new(), self.architecture);
        writer.image(tag, json!({ "Entrypoint": [PATH_IN_IMAGE], "User": "65532:65532" }), layer)?;
        writer.finish()
    }

    /// Gives a node the image for its pods, and the program for itself.
    pub async fn install(&self, node: &Node) -> Result<()> {
        let image = Cursor::new(self.archive(&self.image())?);
        tokio::try_join!(images::load(node, image), node.write(PATH_IN_NODE, "755", self.program)).map(drop)
    }

    /// Shows that an engine starts privileged containers, by starting the agent in one.
    pub async fn try_privileged(&self, engine: &Engine) -> Result<()> {
        let (ours, theirs) = (self.architecture, engine.architecture());
        ensure!(ours == theirs, "this nodeproof was built for {ours} nodes, and the engine runs {theirs}");
        let tag = format!("localhost/nodeproof-trial:{}", random_text(12)?);
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, self.archive(&tag)?)?;
        images::load_into_engine(engine, file.path()).await?;

        let mut run = engine.cli();
        run.args([
            "run",
            "--rm",
            "--privileged",
            "--network=none",
            &tag,
            "run",
            &json!(Request::default()).to_string(),
        ]);
        let outcome = process::output(&mut run, Duration::from_secs(20)).await;
        let removed = process::output(engine.cli().args(["image", "rm", &tag]), BRIEF).await;
        outcome.context("the engine cannot run privileged containers").and(removed).map(drop)
    }
}
