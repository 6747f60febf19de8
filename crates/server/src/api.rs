//! The routes that read the store, and the one that takes a note. `docs/api.md` describes each.

use axum::{
    Json,
    extract::{Path, Query, State},
    http::{StatusCode, header},
    response::IntoResponse,
};
use nodeproof_analysis::{
    compare::Comparison,
    failures::{Failures, Note},
    history::{Facets, Filter, Listing},
    log::{LogFile, LogPage},
};
use nodeproof_model::text::slug;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{app::Shared, refusal::Refusal, standalone};

const USUAL_PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 500;

type Answer<T> = Result<Json<T>, Refusal>;

pub async fn list(State(app): Shared, Query(mut filter): Query<Filter>) -> Answer<Listing> {
    if !(1..=LARGEST_PAGE).contains(filter.limit.get_or_insert(USUAL_PAGE)) {
        return Err(Refusal(StatusCode::BAD_REQUEST, format!("limit must be from 1 to {LARGEST_PAGE}")));
    }
    app.work(move |index| index.list(&filter)).await.map(Json)
}

pub async fn facets(State(app): Shared) -> Answer<Facets> {
    app.work(|index| index.facets()).await.map(Json)
}

/// The body is `run.json` and no more, so a header says whether there is more to come.
pub async fn run(State(app): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let read = app.work(move |index| {
        let run = index.load(&id)?;
        let running = run.finished_at.is_none() && index.store().is_being_written(&run.id);
        // Read again if its writer is gone, which may have finished it in between.
        let run = if running || run.finished_at.is_some() { run } else { index.load(&run.id)? };
        Ok((running, index.store().record(run)))
    });
    read.await.map(|(running, run)| ([("nodeproof-running", running.to_string())], Json(run)))
}

pub async fn evidence(State(app): Shared, Path((id, file)): Path<(String, String)>) -> Result<String, Refusal> {
    app.work(move |index| index.store().evidence(&index.resolve(&id)?, &file)).await
}

pub async fn logs(State(app): Shared, Path(id): Path<String>) -> Answer<Vec<LogFile>> {
    app.work(move |index| index.store().logs(&index.resolve(&id)?)).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lines {
    file: String,
    #[serde(default)]
    q: String,
    #[serde(default)]
    page: usize,
}

pub async fn log_page(State(app): Shared, Path(id): Path<String>, Query(lines): Query<Lines>) -> Answer<LogPage> {
    let Lines { file, q, page } = lines;
    app.work(move |index| index.store().log_page(&index.resolve(&id)?, &file, &q, page)).await.map(Json)
}

pub async fn export_zip(State(app): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let headers = download(&id, "zip", "application/zip");
    Ok((headers, app.work(move |index| index.store().export(&index.resolve(&id)?)).await?))
}

pub async fn export_html(State(app): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let (headers, assets) = (download(&id, "html", "text/html; charset=utf-8"), app.assets);
    Ok((headers, app.work(move |index| standalone(index.store(), &index.resolve(&id)?, assets)).await?))
}

fn download(id: &str, extension: &str, kind: &str) -> [(header::HeaderName, String); 2] {
    let disposition = format!("attachment; filename=\"{}.{extension}\"", slug(id));
    [(header::CONTENT_TYPE, kind.to_owned()), (header::CONTENT_DISPOSITION, disposition)]
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pair {
    head: String,
    base: Option<String>,
}

pub async fn compare(State(app): Shared, Query(Pair { head, base }): Query<Pair>) -> Answer<Comparison> {
    app.work(move |index| index.compare(base.as_deref().filter(|base| !base.is_empty()), &head)).await.map(Json)
}

pub async fn failures(State(app): Shared, Query(filter): Query<Filter>) -> Answer<Failures> {
    app.work(move |index| index.failures(&filter)).await.map(Json)
}

pub async fn note(State(app): Shared, Path(signature): Path<String>, Json(note): Json<Note>) -> Answer<Note> {
    app.work(move |index| index.set_note(&signature, note)).await.map(Json)
}

/// Open to all, so it does not say what is wrong.
pub async fn health(State(app): Shared) -> Answer<Value> {
    match app.work(|index| index.catch_up()).await {
        Ok(indexing) => Ok(Json(json!({ "status": "ok", "indexing": indexing }))),
        Err(_) => Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read".to_owned())),
    }
}

pub async fn metrics(State(app): Shared) -> Result<impl IntoResponse, Refusal> {
    let (census, standings) = app.clone().work(|index| Ok((index.census()?, index.standings()?))).await?;
    let text = app.metrics.render(census, &standings).map_err(Refusal::internal)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
