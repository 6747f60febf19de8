//! A team's history, made from one recorded run.

use std::{fs, ops::Range, path::Path};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use nodeproof_model::{Cause, Probe, Run, Status, Verdict};

const RECORD: &str = include_str!("../../../../e2e/fixtures/20261225-104902-780456d4f2/run.json");
pub const RESULTS: usize = 200;
const SCENARIOS: [&str; 5] = ["nightly", "split", "upgrade", "restarts", "large"];
const START: &str = "2020-01-01T00:00:00Z";

/// The record of a pass, and then one for each cause. Each has blanks to fill in.
pub struct Templates(Vec<String>);

pub fn id(number: usize) -> String {
    format!("run-{number:07}")
}

impl Templates {
    pub fn new() -> Result<Templates> {
        let mut run: Run = serde_json::from_str(RECORD)?;
        let (cause, model) = (run.causes.remove(0), run.workers[1].clone());
        let proved: Vec<_> = run.results.iter().filter(|result| result.node == model.name).cloned().collect();
        (run.results, run.workers) = (Vec::new(), Vec::new());
        for position in (0..).take(RESULTS.div_ceil(proved.len())) {
            let name = format!("demo-worker{}", position + 3);
            for mut result in proved.clone() {
                result.node.clone_from(&name);
                result.observations.truncate(2);
                run.results.push(result);
            }
            run.workers.push(nodeproof_model::Worker { name, position, ..model.clone() });
        }
        run.results.truncate(RESULTS);
        (run.deliberate, run.verdict, run.started_at) = (false, Verdict::Pass, START.parse()?);
        (run.id, run.scenario) = ("@id".to_owned(), "@scenario".to_owned());
        (run.environment.git_commit, run.environment.git_branch) = (Some("@commit".into()), Some("@branch".into()));

        let failed = nodeproof_analysis::codes().into_iter().map(|code| {
            let mut run = Run { verdict: Verdict::Fail, ..run.clone() };
            run.results
                .iter_mut()
                .filter(|one| one.probe == Probe::Api)
                .take(1)
                .for_each(|one| one.status = Status::Fail);
            run.causes.push(Cause { code: code.to_string(), ..cause.clone() });
            run
        });
        Ok(Templates(
            [run.clone()].into_iter().chain(failed).map(|run| serde_json::to_string(&run)).collect::<Result<_, _>>()?,
        ))
    }

    /// One run in ten fails, and one in four is on a branch that lives for a few days.
    pub fn record(&self, number: usize) -> Result<String> {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let template = &self.0[if random.u8(..10) == 0 { random.usize(1..self.0.len()) } else { 0 }];
        let branch = if random.u8(..4) == 0 { format!("topic-{}", number / 100) } else { "main".to_owned() };
        let start = START.parse::<Timestamp>()? + SignedDuration::from_mins(30 * i64::try_from(number)?);
        let blanks = [
            ("@id", id(number)),
            ("@scenario", SCENARIOS[number % SCENARIOS.len()].to_owned()),
            ("@commit", format!("{:032x}{:08x}", random.u128(..), random.u32(..))),
            ("@branch", branch),
            (START, start.to_string()),
        ];
        Ok(blanks.iter().fold(template.clone(), |text, (blank, value)| text.replacen(blank, value, 1)))
    }

    pub fn write(&self, store: &Path, numbers: Range<usize>) -> Result<()> {
        for number in numbers {
            let directory = store.join(id(number));
            fs::create_dir_all(&directory)?;
            fs::write(directory.join("run.json"), self.record(number)?)?;
        }
        Ok(())
    }
}

/// 20 MB of lines like a kubelet's.
pub fn log() -> String {
    let line = |number| {
        format!(
            "I1225 10:49:02.{number:06} 812 reconciler.go:251] \"Volume attached\" pod=\"kube-system/pod-{number}\"\n"
        )
    };
    let mut log = String::new();
    for number in 0.. {
        if log.len() >= 20_000_000 {
            break;
        }
        log += &line(number);
    }
    log
}
