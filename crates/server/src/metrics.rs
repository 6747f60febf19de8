//! `/metrics`, in Prometheus's text format.

use std::time::Instant;

use axum::{
    extract::{MatchedPath, Request, State},
    middleware::Next,
    response::Response,
};
use nodeproof_analysis::history::Summary;
use nodeproof_model::Verdict;
use nodeproof_store::Census;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounter, Opts, Registry, Result, TextEncoder};

/// What the server counts itself. The rest is read from the index at each scrape.
#[derive(Clone)]
pub struct Metrics {
    requests: HistogramVec,
    pub imported: IntCounter,
}

impl Metrics {
    pub fn new() -> Result<Metrics> {
        let requests = HistogramOpts::new("nodeproof_http_request_duration_seconds", "Time to the start of an answer");
        Ok(Metrics {
            requests: HistogramVec::new(requests, &["route", "status"])?,
            imported: IntCounter::new("nodeproof_imported_runs_total", "Runs that were added through the API")?,
        })
    }

    pub fn render(&self, census: Census, standings: &[Summary]) -> Result<String> {
        let registry = Registry::new();
        registry.register(Box::new(self.requests.clone()))?;
        registry.register(Box::new(self.imported.clone()))?;
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            let gauge = GaugeVec::new(Opts::new(name, help).namespace("nodeproof"), labels)?;
            registry.register(Box::new(gauge.clone())).map(|()| gauge)
        };
        let runs = gauge("runs", "Runs in the store", &["verdict"])?;
        for (verdict, count) in census.verdicts {
            runs.get_metric_with_label_values(&[verdict])?.set(count as f64);
        }
        for (name, help, value) in [
            ("unreadable_runs", "Runs that are damaged or in a newer format", census.unreadable as f64),
            ("unindexed_runs", "Runs that have yet to be read into the index", census.indexing as f64),
        ] {
            gauge(name, help, &[])?.get_metric_with_label_values::<&str>(&[])?.set(value);
        }
        type Figure = fn(&Summary) -> Option<f64>;
        let figures: [(&str, &str, Figure); 5] = [
            ("passed", "1 if it passed", |run| Some(f64::from(run.verdict == Verdict::Pass))),
            ("left_out_nodes", "The nodes that it could not probe, such as cordoned ones", |run| {
                Some(run.left_out as f64)
            }),
            ("timestamp_seconds", "When it started", |run| Some(run.started_at.as_second() as f64)),
            ("duration_seconds", "How long it took", |run| Some(run.duration_ms? as f64 / 1e3)),
            ("ready_to_proved_seconds", "Its slowest worker", |run| Some(run.ready_to_proved_ms? as f64 / 1e3)),
        ];
        for (name, help, figure) in figures {
            let gauge = gauge(&format!("last_run_{name}"), &format!("The newest run: {help}"), &["scenario", "cni"])?;
            for (run, value) in standings.iter().filter_map(|run| Some((run, figure(run)?))) {
                let cni = run.cni.map(|cni| cni.to_string()).unwrap_or_default();
                gauge.get_metric_with_label_values(&[&run.scenario, &cni])?.set(value);
            }
        }
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

pub(crate) async fn observe(State(metrics): State<Metrics>, request: Request, next: Next) -> Response {
    // The route's pattern, since a path could be anything.
    let (route, start) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let response = next.run(request).await;
    let (route, status) = (route.as_ref().map_or("app", MatchedPath::as_str), response.status());
    metrics.requests.with_label_values(&[route, status.as_str()]).observe(start.elapsed().as_secs_f64());
    response
}
