//! `junit.xml`: a suite for the steps, one for preflight, and one for each node with a case for each probe.
//!
//! Names hold no run id, cluster name or address, so that a CI system can follow a case over time.

use std::{collections::HashMap, time::Duration};

use nodeproof_model::{Measure, ProbeResult, Run, Status, StepStatus, Verdict};
use quick_junit::{NonSuccessKind, Property, Report, TestCase, TestCaseStatus, TestSuite};

pub fn render(run: &Run) -> anyhow::Result<String> {
    let mut report = Report::new(format!("nodeproof {}", run.scenario));
    report.set_time(Duration::from_millis(run.duration_ms().unwrap_or_default())).add_test_suite(steps(run));
    if run.preflight().next().is_some() {
        report.add_test_suite(preflight(run));
    }
    for node in run.rows() {
        let name = run.slot(node);
        let results = run.results.iter().filter(|result| result.node == node);
        let mut suite = TestSuite::new(&name);
        suite.add_test_cases(results.map(|result| probe(run, &name, result)));
        if suite.test_cases.is_empty() {
            suite.add_test_case(case(
                &name,
                "created",
                explained(TestCaseStatus::skipped(), "it was never probed"),
                None,
            ));
        }
        report.add_test_suite(suite);
    }
    report.test_suites.iter_mut().for_each(number_repeats);
    // XML forbids these two as it does control characters, and the writer removes only those.
    Ok(report.to_string()?.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}"))
}

/// GitLab keeps only the first case of a name.
fn number_repeats(suite: &mut TestSuite) {
    let mut seen = HashMap::new();
    for case in &mut suite.test_cases {
        if let number @ 2.. = *seen.entry(case.name.to_string()).and_modify(|number| *number += 1).or_insert(1) {
            case.name = format!("{} ({number})", case.name.as_str()).into();
        }
    }
}

fn steps(run: &Run) -> TestSuite {
    let mut suite = TestSuite::new("steps");
    for step in &run.steps {
        let status = match step.status {
            StepStatus::Done => TestCaseStatus::success(),
            StepStatus::Failed => explained(unless_expected(run, error()), step.error.as_deref().unwrap_or_default()),
            StepStatus::Unfinished => explained(TestCaseStatus::skipped(), "cut short"),
        };
        suite.add_test_case(case("steps", &run.step_title(step), status, step.duration_ms));
    }
    // A run that did not finish must not look green for want of a failed case.
    let status = match run.verdict {
        _ if run.meets_expectation() == Some(false) => explained(failure(), &run.expectation().unwrap_or_default()),
        _ if run.meets_expectation() == Some(true) => TestCaseStatus::success(),
        Verdict::Pass => TestCaseStatus::success(),
        Verdict::Fail | Verdict::Blocked => explained(failure(), &run.headline()),
        Verdict::Error | Verdict::Interrupted => explained(error(), run.error.as_ref().unwrap_or(&run.headline())),
    };
    suite.add_test_case(case("steps", "verdict", status, None));
    suite
}

fn preflight(run: &Run) -> TestSuite {
    let mut suite = TestSuite::new("preflight");
    for (pool, condition) in run.preflight() {
        let status = match condition.as_status() {
            Status::Blocked => explained(failure(), &condition.message),
            Status::Skipped => explained(TestCaseStatus::skipped(), &condition.message),
            _ => TestCaseStatus::success(),
        };
        suite.add_test_case(case("preflight", &run.staged(condition.stage, &format!("pool {pool}")), status, None));
    }
    suite
}

fn probe(run: &Run, suite: &str, result: &ProbeResult) -> TestCase {
    let reason = result.reason.as_deref().unwrap_or_default();
    let status = match result.status {
        Status::Pass => TestCaseStatus::success(),
        Status::Blocked | Status::Skipped => explained(TestCaseStatus::skipped(), reason),
        Status::Error => explained(error(), reason),
        Status::Fail => {
            let here = |nodes: &[String]| nodes.is_empty() || nodes.contains(&result.node);
            let causes = run.causes.iter().filter(|cause| cause.layer == result.probe && here(&cause.nodes));
            let diagnosis = causes.map(|cause| {
                let culprit = run.culprit_lines(cause).into_iter().map(|(label, text)| format!("{label}: {text}\n"));
                format!("{}: {} {}\n{}", cause.code, cause.summary, cause.fix, culprit.collect::<String>())
            });
            explained(unless_expected(run, failure()), &(diagnosis.collect::<String>() + reason))
        }
    };
    let mut case = case(
        suite,
        &run.staged(result.stage, &result.probe.to_string()),
        status,
        result.observations.iter().map(|seen| seen.elapsed_ms).max(),
    );
    let (measure, waived) = (result.measure(), result.waived().map(ToString::to_string));
    let lines: Vec<String> = measure.iter().map(ToString::to_string).chain(waived).collect();
    if !lines.is_empty() {
        case.set_system_out(lines.join("\n"));
    }
    case.add_properties(measure.into_iter().flat_map(properties));
    case
}

/// Under the names that an observation has for them.
fn properties(measure: Measure) -> impl Iterator<Item = Property> {
    let count = |count: u64| (measure.sent > 0).then(|| count.to_string());
    let all = [
        ("sent", count(measure.sent)),
        ("lost", count(measure.lost)),
        ("late", count(measure.late)),
        ("p50Ms", measure.p50_ms.map(|it| it.to_string())),
        ("p99Ms", measure.p99_ms.map(|it| it.to_string())),
        ("bitsPerSecond", measure.bits_per_second.map(|it| it.to_string())),
    ];
    all.into_iter().filter_map(|(name, value)| Some(Property::new(name, value?)))
}

fn case(suite: &str, name: &str, status: TestCaseStatus, millis: Option<u64>) -> TestCase {
    let mut case = TestCase::new(name, status);
    case.set_classname(suite).set_time(Duration::from_millis(millis.unwrap_or_default()));
    case
}

/// Some CI systems show only the message, and others only the body.
fn explained(mut status: TestCaseStatus, text: &str) -> TestCaseStatus {
    status.set_message(text.lines().next().unwrap_or_default()).set_description(text);
    status
}

/// A failure that the scenario asked for must not turn the build red.
fn unless_expected(run: &Run, status: TestCaseStatus) -> TestCaseStatus {
    if run.meets_expectation() == Some(true) { TestCaseStatus::skipped() } else { status }
}

fn failure() -> TestCaseStatus {
    TestCaseStatus::non_success(NonSuccessKind::Failure)
}

fn error() -> TestCaseStatus {
    TestCaseStatus::non_success(NonSuccessKind::Error)
}
