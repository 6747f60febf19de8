//! The reports of a run that was recorded on a real cluster, with the worst of texts in it.

use std::collections::BTreeSet;

use nodeproof_model::{Run, Verdict};

use super::{junit, markdown, terminal};

const NASTY: &str = "</failure><b>]]>&amp;\"\x1b[31m\0\u{ffff}\n# [a](b) | `c`";

pub fn failed() -> Run {
    let record = include_str!("../../../../e2e/fixtures/20261225-104902-780456d4f2/run.json");
    serde_json::from_str(record).expect("a fixture is a run")
}

/// Its culprit's text is `text`.
pub fn with_culprit(text: &str) -> Run {
    let mut run = failed();
    let evidence = serde_json::json!({ "title": "Packet rules in other tables on demo-worker", "line": 4 });
    let culprit = serde_json::json!({
        "kind": "firewall-rule", "node": "demo-worker", "where": "chain c", "text": text, "confidence": "traced",
        "undo": format!("nft delete {text}"), "evidence": evidence,
    });
    run.causes[0].culprit = serde_json::from_value(culprit).expect("it is a culprit");
    run
}

#[test]
fn a_culprit_is_in_every_report_with_its_undo_and_its_line() {
    let run = with_culprit("drop");
    let junit = cases(&run).into_iter().filter_map(|(_, failure)| Some(failure?.1)).collect();
    for text in [terminal::run(&run), markdown::render(&run).replace('\\', ""), junit] {
        for part in [
            "chain c: drop (traced)",
            "nft delete drop",
            "evidence/014-packet-rules-in-other-tables-on-demo-worker.txt:4",
        ] {
            assert!(text.contains(part), "{part}: {text}");
        }
    }
    assert_eq!(nodeproof_analysis::signature::symptoms(&run)[0].id, "cause.api.api-blocked-for-pods.firewall-rule");
}

#[test]
fn only_a_cluster_that_was_not_inspected_is_told_of_the_flag() {
    let mut run = failed();
    assert!(!terminal::run(&run).contains("--inspect"));
    run.plan.foreign = true;
    assert!(terminal::run(&run).contains("With --inspect, "));
    run.steps[0].name = nodeproof_model::Step::INSPECT.to_owned();
    assert!(!terminal::run(&run).contains("--inspect"));
}

fn nasty() -> Run {
    let mut run = with_culprit(NASTY);
    (run.scenario, run.causes[0].summary, run.error) = (NASTY.into(), NASTY.into(), Some(NASTY.into()));
    (run.plan.workers[0].pool, run.steps[0].name) = (NASTY.into(), NASTY.into());
    run.steps.extend(run.steps.clone());
    run
}

/// Each case as its suite, class and name, with its failure's message and body if it has one.
fn cases(run: &Run) -> Vec<(String, Option<(String, String)>)> {
    let xml = junit::render(run).expect("it renders");
    let document = roxmltree::Document::parse(&xml).expect("it is well-formed");
    let case = |case: roxmltree::Node| {
        let names = [
            case.parent().and_then(|suite| suite.attribute("name")),
            case.attribute("classname"),
            case.attribute("name"),
        ];
        let failure = case.children().find(|child| ["failure", "error"].contains(&child.tag_name().name()));
        let said = |text: Option<&str>| text.unwrap_or_default().to_owned();
        (names.map(said).join("/"), failure.map(|failure| (said(failure.attribute("message")), said(failure.text()))))
    };
    document.descendants().filter(|node| node.has_tag_name("testcase")).map(case).collect()
}

#[test]
fn junit_names_outlast_a_cluster_s_and_the_diagnosis_is_in_message_and_body() {
    let renamed: Run = serde_json::from_str(&serde_json::json!(failed()).to_string().replace("demo", "other")).unwrap();
    let names = |run: &Run| cases(run).into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names(&failed()), names(&renamed));

    let failures: Vec<_> = cases(&failed()).into_iter().filter_map(|(name, failure)| Some((name, failure?))).collect();
    let [(verdict, _), (name, (message, body))] = failures.try_into().unwrap();
    assert_eq!([verdict, name], ["steps/steps/verdict", "general-0/general-0/api"]);
    assert!(message.starts_with("api-blocked-for-pods: ") && body.starts_with(&message));
}

#[test]
fn junit_keeps_text_as_text_and_every_name_apart() {
    let cases = cases(&nasty());
    assert_eq!(cases.iter().map(|(name, _)| name).collect::<BTreeSet<_>>().len(), cases.len());
    assert!(cases.iter().flat_map(|(_, failure)| failure).any(|(_, body)| body.contains("</failure><b>]]>&amp;\"")));
}

#[test]
fn a_run_that_has_not_ended_is_red() {
    let run = Run { verdict: Verdict::Interrupted, steps: Vec::new(), results: Vec::new(), ..failed() };
    assert!(cases(&run).iter().any(|(name, failure)| name.ends_with("verdict") && failure.is_some()));
}

#[test]
fn markdown_keeps_text_as_text() {
    let text = markdown::render(&nasty());
    assert!(
        text.contains(r"\</failure\>\<b\>")
            && !text.contains("<b>")
            && !text.contains("\n# ")
            && !text.contains("[a]("),
        "{text}"
    );
}
