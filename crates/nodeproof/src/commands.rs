//! Hands each command to the crate that does it, and prints what comes back.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context as _;
use nodeproof_host::Home;
use nodeproof_model::Run;
use nodeproof_plan::{Scenario, preflight};
use nodeproof_runner::{
    Context, Error,
    clusters::{self, Opened},
};
use nodeproof_store::Store;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    AGENT, WEB_APP,
    flags::{Cli, Command},
    output::{Exit, Format, note},
    progress::Progress,
    report::{self, lists, terminal},
    requests,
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
    let on_kept = async |request| conclude(nodeproof_runner::on_kept(&context()?, request).await?);
    match cli.command {
        Command::E2e(flags) => {
            let request = requests::e2e(flags, format)?;
            conclude(nodeproof_runner::e2e(&context()?, request).await?)
        }
        Command::Check(flags) => on_kept(requests::check(flags)).await,
        Command::Join(flags) => on_kept(requests::join(flags)).await,
        Command::Restart(flags) => on_kept(requests::restart(flags)).await,
        Command::Upgrade(flags) => on_kept(requests::upgrade(flags)).await,
        Command::Plan(flags) => {
            let (scenario, flags) = requests::planning(&flags)?;
            let resolved = nodeproof_runner::plan(&Home::locate()?, &scenario, &flags).await?;
            let (forecast, mut document) = (preflight::forecast(&resolved.plan), json!(resolved));
            document["preflight"] = json!(forecast);
            format.print(&document, |_| report::plan::render(&resolved, &forecast))?;
            Ok(if forecast.iter().all(|pool| pool.condition.status) { Exit::SUCCESS } else { Exit::FAILED })
        }
        Command::Schema => {
            Ok(Format::Json.print(&Scenario::json_schema(), |_| String::new()).map(|()| Exit::SUCCESS)?)
        }
        Command::Kubeconfig { cluster } => {
            inside(&cluster, async |home, opened| {
                Ok(format.print(&opened.kubeconfig(home).await?, report::yaml).map(|()| 0)?)
            })
            .await
        }
        Command::Load { cluster, images } => {
            let home = Home::locate()?;
            let Some(loaded) = cancel.run_until_cancelled(nodeproof_runner::load(&home, &cluster, &images)).await
            else {
                return Ok(Exit::INTERRUPTED);
            };
            Ok(format.print(&loaded?, lists::loaded).map(|()| Exit::SUCCESS)?)
        }
        Command::Forward { cluster } => {
            let home = Home::locate()?;
            let served = cancel.run_until_cancelled(nodeproof_runner::forwarding::serve(&home, &cluster)).await;
            served.map_or(Ok(Exit::INTERRUPTED), |served| served.map(|()| Exit::SUCCESS))
        }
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
            let (scenario, flags) = requests::shape(&shape)?;
            let checks = nodeproof_runner::doctor(&Home::locate()?, AGENT, &scenario, &flags).await?;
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
