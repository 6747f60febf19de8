//! `load`: gives a cluster's nodes, present and future, the user's images.

use std::path::Path;

use futures::future::try_join_all;
use nodeproof_host::{Home, archive, blocking};
use nodeproof_provision::{Cluster, Engine, ImageArchives, cluster::state::State, docker::images};
use serde::Serialize;

use crate::{
    Error,
    machine::opened::{self, Opened},
};

#[derive(Debug, Serialize)]
pub struct Loaded {
    pub images: Vec<String>,
    pub nodes: Vec<String>,
}

enum Source<'a> {
    File(&'a Path),
    Engine(Box<Engine>, &'a str),
}

/// Each of `wanted` is an archive's path or an image's name.
///
/// This takes no claim, so that the command of `e2e -- CMD` can call it.
pub async fn load(home: &Home, cluster: &str, wanted: &[String]) -> Result<Loaded, Error> {
    let opened = Opened::named(home, cluster).await?;
    let loaded = load_into(home, opened.cluster.clone(), wanted).await;
    opened.close().await?;
    loaded
}

async fn load_into(home: &Home, mut cluster: Cluster, wanted: &[String]) -> Result<Loaded, Error> {
    let kept = ImageArchives::within(&State::directory(home, &cluster.plan.cluster)?);
    let (mut sources, mut names) = (Vec::new(), Vec::new());
    for given in wanted {
        if Path::new(given).is_file() {
            let path = Path::new(given).to_owned();
            let listed = blocking(move || archive::list(&path)).await;
            let listed = listed.map_err(|error| Error::Usage(format!("{given}: {error:#}")))?;
            names.extend(listed.into_iter().map(|image| image.reference));
            sources.push(Source::File(Path::new(given)));
        } else {
            sources.push(Source::Engine(Box::new(holder(&cluster, given).await?), given));
            names.push(archive::qualified(given));
        }
    }
    let mut archives = Vec::new();
    for source in sources {
        archives.push(match source {
            Source::File(path) => kept.copy(path).await?,
            // With no tag, Docker would save every tag of the repository.
            Source::Engine(engine, reference) => kept.save(&engine, &[&archive::qualified(reference)]).await?,
        });
    }
    // A worker may have joined since, and looked at the archives too early.
    cluster.plan = opened::load(home, &cluster.plan.cluster)?.plan;
    let nodes = cluster.running_nodes().await?;
    try_join_all(nodes.iter().map(|node| images::load_files(node, &archives))).await?;
    Ok(Loaded { images: names, nodes: nodes.into_iter().map(|node| node.name).collect() })
}

/// The user's engine comes first, since that is where they build, whichever one the cluster is on.
async fn holder(cluster: &Cluster, reference: &str) -> Result<Engine, Error> {
    let absent =
        || Error::Usage(format!("{reference:?} is neither a file nor an image in Docker; build or pull it first"));
    nodeproof_plan::image_reference(reference).map_err(|_| absent())?;
    for engine in Engine::host(None).await.into_iter().chain([cluster.engine.clone()]) {
        if images::find(&engine, &archive::qualified(reference)).await.is_ok_and(|id| id.is_some()) {
            return Ok(engine);
        }
    }
    Err(absent())
}
