//! Hands each command to the crate that does it, and prints what comes back.

use std::{fs::File, io::Read, net::SocketAddr, path::Path, sync::Arc};

use anyhow::Context as _;
use nodeproof_host::Home;
use nodeproof_model::{Plan, Run};
use nodeproof_plan::{Flags, MAX_SCENARIO_BYTES, Scenario};
use nodeproof_runner::{
    Check, Context, E2e, Error, Keep,
    clusters::{self, Opened},
};
use nodeproof_store::Store;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    AGENT, WEB_APP,
    flags::{self, Cli, Command},
    output::{Exit, Format, note},
    progress::Progress,
    report::{self, lists, terminal},
};

pub async fn run(cli: Cli, cancel: CancellationToken) -> Result<Exit, Error> {
    let (format, store) = (cli.output, Store::new(cli.store));
    let context = || {
        let progress = Progress::new(cancel.clone());
        let listener = Arc::new(move |event: &_, run: &_| progress.show(event, run));
        let (store, cancel) = (store.clone(), cancel.clone());
        anyhow::Ok(Context { home: Home::locate()?, store, agent: AGENT, cancel, listener, reports: report::files })
    };
    let conclude = |run: Run| {
        format.print(&run, |run| terminal::run(run) + &terminal::next_steps(run, store.root()))?;
        Ok(Exit::of(&run))
    };
    match cli.command {
        Command::E2e(flags) => {
            let request = e2e(flags)?;
            conclude(nodeproof_runner::e2e(&context()?, request).await?)
        }
        Command::Check(flags::Check { cluster, nodes, only, faults, probing }) => conclude(
            nodeproof_runner::check(&context()?, Check { cluster, nodes, only, faults, resolve: probing.resolve })
                .await?,
        ),
        Command::Exec { cluster, node, command } => {
            inside(&cluster, async |_, opened| opened.exec(&node, &command, &cancel).await).await
        }
        Command::Kubectl { cluster, arguments } => {
            inside(&cluster, async |home, opened| opened.kubectl(home, &arguments, &cancel).await).await
        }
        Command::Clusters => {
            let listed = clusters::list(&Home::locate()?).await?;
            format.print(&json!({ "clusters": listed }), |_| lists::clusters(&listed))?;
            Ok(Exit::SUCCESS)
        }
        Command::Down { cluster, .. } => down(cluster, format).await,
        Command::Runs => {
            format.print(&store.list().map_err(unreadable)?, |listing| lists::runs(listing, store.root()))?;
            Ok(Exit::SUCCESS)
        }
        Command::Show { run } => {
            format.print(&store.load(&run).map_err(unreadable)?, |run| terminal::steps(run) + &terminal::run(run))?;
            Ok(Exit::SUCCESS)
        }
        Command::Doctor(shape) => {
            let checks = nodeproof_runner::doctor(&Home::locate()?, AGENT, &plan(&shape, None, Vec::new())?).await?;
            let fit = checks.iter().all(|check| check.status != nodeproof_doctor::Fitness::Fatal);
            format.print(&json!({ "fit": fit, "checks": checks }), |_| lists::doctor(&checks, fit))?;
            Ok(if fit { Exit::SUCCESS } else { Exit::HARNESS })
        }
        Command::Serve { listen } => serve(listen, store, format, &cancel).await,
    }
}

fn unreadable(error: nodeproof_store::Error) -> Error {
    match error {
        nodeproof_store::Error::Io { .. } => Error::Harness(error.into()),
        _ => Error::Usage(error.to_string()),
    }
}

fn plan(shape: &flags::Shape, name: Option<String>, faults: Vec<String>) -> Result<Plan, Error> {
    let scenario = shape.scenario.as_deref().map(scenario).transpose()?.unwrap_or_default();
    let overrides = Flags {
        cluster: name.unwrap_or_else(|| format!("np-{:05x}", fastrand::u32(..1 << 20))),
        workers: shape.workers,
        kubernetes: shape.kubernetes,
        cni: shape.parts.cni,
        engine: shape.parts.engine,
        node_image: shape.parts.node_image.clone(),
        no_fallback: shape.parts.no_fallback,
        faults,
    };
    Ok(nodeproof_plan::resolve(scenario, &overrides)?)
}

fn e2e(flags: flags::E2e) -> Result<E2e, Error> {
    Ok(E2e {
        plan: plan(&flags.shape, flags.name, flags.faults)?,
        calico_manifest: flags.shape.parts.calico_manifest,
        image_archives: flags.shape.parts.image_archives,
        resolve: flags.probing.resolve,
        keep: match (flags.keep, flags.keep_on_failure) {
            (true, _) => Keep::Always,
            (_, true) => Keep::OnFailure,
            _ => Keep::Never,
        },
    })
}

fn scenario(path: &Path) -> Result<Scenario, Error> {
    let refuse = |why: String| Error::Usage(format!("{}: {why}", path.display()));
    // One byte past the limit is enough for the parser to refuse it.
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_SCENARIO_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| refuse(error.to_string()))?;
    Scenario::parse(&bytes).map_err(|invalid| refuse(invalid.0))
}

async fn inside(cluster: &str, work: impl AsyncFnOnce(&Home, &Opened) -> Result<u8, Error>) -> Result<Exit, Error> {
    let home = Home::locate()?;
    let opened = Opened::named(&home, cluster).await?;
    let status = work(&home, &opened).await;
    opened.close().await?;
    status.map(Exit)
}

/// With no name, removes every cluster. One that resists does not keep the others.
async fn down(name: Option<String>, format: Format) -> Result<Exit, Error> {
    let home = Home::locate()?;
    let (mut removed, mut left, mut exit) = (Vec::new(), Vec::new(), Exit::SUCCESS);
    if let Some(name) = name {
        clusters::down(&home, &name).await?;
        removed.push(name);
    } else {
        for cluster in clusters::list(&home).await? {
            if cluster.status == clusters::Status::InUse {
                left.push((cluster.name, "a run is using it".to_owned()));
            } else if let Err(error) = clusters::down(&home, &cluster.name).await {
                left.push((cluster.name, error.to_string()));
                exit = Exit::HARNESS;
            } else {
                removed.push(cluster.name);
            }
        }
    }
    let reasons: Vec<_> = left.iter().map(|(name, reason)| json!({ "name": name, "reason": reason })).collect();
    format.print(&json!({ "removed": removed, "left": reasons }), |_| lists::down(&removed, &left))?;
    Ok(exit)
}

async fn serve(address: SocketAddr, store: Store, format: Format, cancel: &CancellationToken) -> Result<Exit, Error> {
    let listen = async {
        let listener = tokio::net::TcpListener::bind(address).await?;
        std::io::Result::Ok((format!("http://{}", listener.local_addr()?), listener))
    };
    let (url, listener) =
        listen.await.with_context(|| format!("cannot listen on {address}; choose another --listen"))?;
    if WEB_APP.is_empty() {
        note(nodeproof_server::NO_WEB_APP);
    }
    if !address.ip().is_loopback() {
        note("Anyone who can reach this address can read every run.");
    }
    format.print(&json!({ "url": url }), |_| format!("Serving {} at {url}", store.root().display()))?;
    match cancel.run_until_cancelled(nodeproof_server::serve(listener, store, WEB_APP)).await {
        Some(outcome) => Ok(outcome.map(|()| Exit::SUCCESS).context("serving")?),
        None => Ok(Exit::INTERRUPTED),
    }
}
