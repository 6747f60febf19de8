//! `agent-image`: the probe pods' image, for a registry of the user's.

use std::path::PathBuf;

use nodeproof_host::{archive, write_atomically};
use nodeproof_runner::Error;
use serde_json::json;

use crate::{
    embedded::AGENT,
    output::{Exit, Format},
};

#[derive(clap::Args)]
pub struct Flags {
    /// The OCI archive to write
    #[arg(long, short, value_name = "FILE", default_value = "nodeproof-agent.tar")]
    out: PathBuf,
    /// The name that it has in the archive [default: localhost/nodeproof-agent, tagged by its content]
    #[arg(long, value_name = "IMAGE", value_parser = crate::check::image)]
    tag: Option<String>,
    /// The nodes' architecture: amd64 or arm64 [default: this machine's]
    #[arg(long, value_name = "NAME")]
    architecture: Option<String>,
}

pub fn run(flags: Flags, format: Format) -> Result<Exit, Error> {
    let own = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let architecture = flags.architecture.as_deref().unwrap_or(own);
    AGENT.program(architecture).map_err(|error| Error::Usage(error.to_string()))?;
    let image = flags.tag.map_or_else(|| AGENT.image(), |tag| archive::qualified(&tag));
    if image.contains('@') {
        return Err(Error::Usage("--tag takes a name and a tag, and no digest".to_owned()));
    }
    let bytes = AGENT.archive(&image, architecture)?;
    write_atomically(&std::path::absolute(&flags.out).map_err(anyhow::Error::from)?, &bytes, 0o644)?;
    let file = flags.out.display().to_string();
    let written = json!({ "file": file, "image": image, "architecture": architecture, "bytes": bytes.len() });
    format.print(&written, |_| {
        format!(
            "Wrote {image} for {architecture} to {file}. To use it:\n  \
             skopeo copy oci-archive:{file} docker://REGISTRY/nodeproof-agent:{tag}\n  \
             {} check --agent-image REGISTRY/nodeproof-agent:{tag}",
            crate::output::program(),
            tag = AGENT.digest,
        )
    })?;
    Ok(Exit::SUCCESS)
}
