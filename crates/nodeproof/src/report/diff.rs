//! A comparison as text for people.

use console::style;
use nodeproof_analysis::{
    compare::{Changed, Comparison, Difference, Side},
    history::Summary,
};
use nodeproof_model::text::{count, head, printable, short_commit};

use super::layout::{labelled, status, table, word};

pub fn render(all: &Comparison) -> String {
    let mut blocks = vec![labelled("base", &about(&all.base)) + &labelled("run", &about(&all.head))];
    blocks[0] += &format!("{:11} {} -> {}\n", "verdict", word(all.base.verdict), word(all.head.verdict));
    for (title, list) in all.sections().into_iter().filter(|(_, list)| !list.is_empty()) {
        blocks.push(
            heading(title, list.len()) + &table(["where", "what", "base", "run", ""], list.iter().map(difference)),
        );
    }
    if blocks.len() == 1 {
        blocks.push("No result differs.\n".to_owned());
    }
    blocks.push(format!("{} passed in both.\n", count(all.still_passing, "result")));
    for (title, list) in [("Environment", &all.environment), ("Plan", &all.plan)] {
        blocks.push(match list.len() {
            0 => format!("{title}: the same.\n"),
            length => heading(title, length) + &list.iter().map(changed).collect::<String>(),
        });
    }
    blocks.join("\n")
}

fn heading(title: &str, length: usize) -> String {
    format!("{} ({length})\n", style(title).bold().underlined())
}

fn about(run: &Summary) -> String {
    let known = [
        run.cni.map(|cni| cni.to_string()),
        run.git_branch.clone(),
        run.git_commit.as_deref().map(|it| short_commit(it).to_owned()),
    ];
    [run.id.clone(), run.scenario.clone()].into_iter().chain(known.into_iter().flatten()).collect::<Vec<_>>().join("  ")
}

fn difference(one: &Difference) -> Vec<String> {
    let sides = [&one.base, &one.head];
    let shown = |side: &Option<Side>| side.as_ref().map_or("-".to_owned(), |side| status(side.status));
    let [base, now] = one.times().unwrap_or_else(|| sides.map(shown));
    let reason =
        one.head.as_ref().filter(|side| side.status.is_bad()).and_then(|side| side.reason.as_deref()?.lines().next());
    vec![printable(&one.subject), printable(&one.name), base, now, printable(&head(reason.unwrap_or_default(), 100))]
}

fn changed(Changed { name, base, head }: &Changed) -> String {
    let [base, head] = [base, head].map(|value| value.as_deref().unwrap_or("(none)"));
    printable(&format!("{name}: {base} -> {head}\n"))
}
