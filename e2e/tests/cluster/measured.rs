//! A pass is a measurement: it catches loss, raises no false alarm, and says what it rules out.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use nodeproof_model::{Cni, Path, Probe, Status, Verdict};

use crate::shared::{Healthy, causes, cells, healthy, on};

/// Threads that spin until this is dropped.
struct Busy(Arc<AtomicBool>);

impl Busy {
    fn for_each_core(threads: usize) -> Result<Busy> {
        let is_over = Arc::new(AtomicBool::new(false));
        for _ in 0..threads * std::thread::available_parallelism()?.get() {
            let is_over = is_over.clone();
            std::thread::spawn(move || {
                while !is_over.load(Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        Ok(Busy(is_over))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub async fn figures_are_in_every_report() -> Result<()> {
    let Healthy { sandbox, run, .. } = healthy().await?;
    let measure = |probe| run.result(&run.workers[0].name, probe).and_then(|it| it.measure()).context("no measure");
    for probe in [Probe::PodNetwork, Probe::Service, Probe::Dns] {
        let measure = measure(probe)?;
        assert!(measure.sent >= 300 && measure.p50_ms > Some(0.0) && measure.p99_ms >= measure.p50_ms, "{measure}");
    }
    assert!(measure(Probe::Throughput)?.bits_per_second >= Some(10_000_000));

    let (sentence, directory) = (run.rules_out().context("it rules nothing out")?, sandbox.store().join(&run.id));
    let shown = sandbox.run(&format!("show {}", run.id)).await?.expect(0)?;
    for text in [shown, fs::read_to_string(directory.join("summary.md"))?] {
        assert!(text.contains(&sentence) && text.contains("p99 ") && text.contains("bit/s"), "{text}");
    }
    let junit = fs::read_to_string(directory.join("junit.xml"))?;
    let sent = format!(r#"<property name="sent" value="{}"/>"#, measure(Probe::PodNetwork)?.sent);
    assert!(junit.contains(&sent) && junit.contains("at 95% confidence"), "{junit}");
    Ok(())
}

/// 5% on one worker, 20 times.
pub async fn loss_is_caught(cni: Cni) -> Result<()> {
    for _ in 0..20 {
        let run = on(cni).await?.check("--fault packets-lost", 1).await?;
        assert_eq!(causes(&run), ["packets-lost@worker"], "{:#?}", run.causes);
        assert_eq!(run.workers[1].verdict, Verdict::Pass);
    }
    Ok(())
}

/// 30 checks, the last ten with every core kept busy.
pub async fn no_false_alarm(cni: Cni) -> Result<()> {
    let healthy = on(cni).await?;
    for number in 0..30 {
        let _busy = Busy::for_each_core(usize::from(number >= 20))?;
        let run = healthy.check("", 0).await.with_context(|| format!("check {number}"))?;
        assert_eq!(run.verdict, Verdict::Pass);
    }
    Ok(())
}

/// The samples themselves must not lose packets by filling it.
pub async fn a_slow_link_passes_within_its_limit() -> Result<()> {
    let healthy = healthy().await?;
    fs::write(healthy.sandbox.path("slow.yaml"), "limits: { throughput: 100kbit }")?;
    let run = healthy.check("slow.yaml --fault bandwidth-collapse", 0).await?;
    let measure = run.result(&run.workers[0].name, Probe::Throughput).and_then(|result| result.measure());
    assert!(measure.context("no measure")?.bits_per_second < Some(1_000_000));
    Ok(())
}

pub async fn a_soak_passes() -> Result<()> {
    let run = healthy().await?.check("--soak 20s", 0).await?;
    assert!(cells(&run, Status::Pass).contains(&"worker/volume-updates".to_owned()));
    let seen = &run.result(&run.workers[0].name, Probe::Soak).context("no soak")?.observations;
    let count = |path| seen.iter().filter(|seen| seen.path == path && seen.worked()).count();
    assert_eq!([Path::IdleConnection, Path::LongConnection, Path::OverTime].map(count), [4; 3]);
    Ok(())
}

pub async fn a_starved_host_is_no_worker_s_failure() -> Result<()> {
    let (healthy, _busy) = (healthy().await?, Busy::for_each_core(35)?);
    let run = healthy.check("--fault bandwidth-collapse --only throughput", 3).await?;
    let error = run.error.unwrap_or_default();
    assert!(error.contains("this host is starved") && error.contains("--deadline") && run.causes.is_empty(), "{error}");
    Ok(())
}
