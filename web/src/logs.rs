//! A run's logs, a page at a time. The server searches them, so their size does not matter here.

use leptos::prelude::*;
use nodeproof_analysis::log::{Line, LogFile, LogPage, PAGE_LINES};
use nodeproof_model::text::count;

use crate::{
    api,
    filters::{search, select},
    nav::{self, here, run_href, with_query},
    parts::{all, boxed, button, heading, link, maybe, notice, span},
    remote::{ONCE, Remote},
};

pub fn href(run: &str, file: String) -> String {
    nav::href(&format!("/runs/{}/logs", nav::encode(run)), &[("file", file)])
}

/// To one line of a file of evidence.
pub fn line_href(run: &str, file: &str, line: usize) -> String {
    format!("{}&line={line}", href(run, format!("evidence/{file}")))
}

pub fn page(id: &str) -> AnyView {
    const EVENTS: &str = "events.jsonl";
    let [file, wanted, page, line] = ["file", "q", "page", "line"].map(nav::param);
    let (listing, lines) = (api::of_run(id, "/logs"), api::of_run(id, "/log"));
    let files = Remote::new(ONCE, move || listing.clone());
    let options = Signal::derive(move || {
        let files = files.value::<Vec<LogFile>>().unwrap_or_default().into_iter().filter(|file| file.path != EVENTS);
        files.map(|LogFile { path, bytes }| (path.clone(), format!("{path} ({} kB)", bytes.div_ceil(1_000)))).collect()
    });
    let line = Memo::new(move |_| line.read().parse::<usize>().ok());
    let found = Remote::new(ONCE, move || {
        let file = Some(file.get()).filter(|file| !file.is_empty()).unwrap_or_else(|| EVENTS.to_owned());
        let page = line.get().map(|line| line.div_ceil(PAGE_LINES)).or(page.read().parse().ok()).unwrap_or(1);
        with_query(&lines, &[("file", file), ("q", wanted.get()), ("page", page.to_string())])
    });
    let show = move |found: LogPage| {
        let (wanted, chosen) = (wanted.get_untracked(), line.get());
        if found.lines.is_empty() {
            return notice(
                if found.total == 0 { "This file is empty" } else { "No line matches" },
                span("", count(found.total, "line")),
            );
        }
        request_animation_frame(|| {
            drop(document().query_selector(".line.chosen").map(|line| line.map(|it| it.scroll_into_view())))
        });
        let lines = boxed("log", found.lines.iter().map(|line| row(line, &wanted, chosen)));
        boxed(
            "card stack",
            [
                pager(&found, !wanted.is_empty()),
                lines,
                maybe((found.pages > 1).then(|| pager(&found, !wanted.is_empty()))),
            ],
        )
    };
    all([
        boxed("row", [link(run_href(id, &[]), "← The run")]),
        heading("Logs", "A line's number is a link to it, among its neighbours."),
        boxed(
            "row filters pickers",
            [select("file", "File", EVENTS, &["page", "line"], options), search("Search this file", "page")],
        ),
        found.show("This log cannot be shown", show),
    ])
}

fn pager(found: &LogPage, searching: bool) -> AnyView {
    let (page, pages, lines) = (found.page, found.pages, count(found.total, "line"));
    let amount = if searching { format!("{} of {lines} match", found.matching) } else { lines };
    let to = |other: usize, title| {
        let to = untrack(|| here(&[("page", other.to_string()), ("line", String::new())]));
        if other == page { span("button off", title) } else { button(to, title) }
    };
    let turns =
        [to(1, "First"), to((page - 1).max(1), "Previous"), to((page + 1).min(pages), "Next"), to(pages, "Last")];
    boxed(
        "spread pager",
        [
            span("soft", format!("{amount} · page {page} of {pages}")),
            boxed("row", turns.into_iter().filter(|_| pages > 1)),
        ],
    )
}

fn row(Line { number, text }: &Line, wanted: &str, chosen: Option<usize>) -> AnyView {
    let (lower, wanted, mut done) = (text.to_ascii_lowercase(), wanted.to_ascii_lowercase(), 0);
    let mut parts = Vec::new();
    for (at, _) in lower.match_indices(&wanted).take(if wanted.is_empty() { 0 } else { 20 }) {
        let (before, found) = (text[done..at].to_owned(), text[at..at + wanted.len()].to_owned());
        parts.push(view! { {before}<mark>{found}</mark> }.into_any());
        done = at + wanted.len();
    }
    let to = untrack(|| here(&[("line", number.to_string()), ("q", String::new()), ("page", String::new())]));
    let rest = text[done..].to_owned();
    view! { <div class="line" class:chosen=chosen == Some(*number)>{link(to, number)}<span>{parts}{rest}</span></div> }
        .into_any()
}
