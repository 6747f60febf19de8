//! Small pieces that several views use.

use jiff::Timestamp;
use leptos::prelude::*;

/// The sign that goes with a verdict or a status, so that colour is never the only cue.
pub fn sign(word: &str) -> &'static str {
    match word {
        "pass" | "done" => "✓",
        "fail" | "failed" => "✕",
        "blocked" => "⊘",
        "skipped" => "–",
        "error" => "!",
        _ => "…",
    }
}

#[component]
pub fn Badge(#[prop(into)] word: String) -> impl IntoView {
    view! { <span class=format!("badge {word}")><span aria-hidden="true">{sign(&word)}" "</span>{word.clone()}</span> }
}

#[component]
pub fn Time(at: Timestamp) -> impl IntoView {
    view! { <time datetime=at.to_string()>{at.strftime("%F %T UTC").to_string()}</time> }
}

/// Stands in for a view that has nothing to show.
#[component]
pub fn Notice(title: &'static str, children: Children) -> impl IntoView {
    view! { <section class="card notice stack" role="status"><h1>{title}</h1><p class="soft">{children()}</p></section> }
}

/// Shows a resource once it has come, and until then that it is loading or why it failed.
pub fn loaded<T: Clone + 'static, V: IntoView + 'static>(
    resource: LocalResource<Result<T, String>>,
    failed: &'static str,
    show: impl Fn(T) -> V + Send + 'static,
) -> impl IntoView {
    move || match resource.get() {
        None => view! { <p class="notice soft" role="status">"Loading…"</p> }.into_any(),
        Some(Err(error)) => view! { <Notice title=failed>{error}</Notice> }.into_any(),
        Some(Ok(value)) => show(value).into_any(),
    }
}

/// A table that scrolls sideways on a narrow screen. A title that begins with `>` is of a column of numbers.
#[component]
pub fn Table(class: &'static str, titles: &'static [&'static str], children: Children) -> impl IntoView {
    let title = |title: &'static &str| {
        view! { <th scope="col" class:number=title.starts_with('>')>{title.trim_start_matches('>')}</th> }
    };
    view! {
        <div class="scroll">
            <table class=class>
                <thead><tr>{titles.iter().map(title).collect_view()}</tr></thead>
                <tbody>{children()}</tbody>
            </table>
        </div>
    }
}
