//! The web report. It reads the server's JSON API, and keeps all of its state in the URL.

mod api;
mod list;
mod parts;
mod run;

use leptos::prelude::*;
use leptos_router::{
    components::{Route, Router, Routes},
    path,
};

fn main() {
    leptos::mount::mount_to_body(App);
}

#[component]
fn App() -> impl IntoView {
    let missing =
        || view! { <parts::Notice title="There is no such page"><a href="/">"See all runs"</a></parts::Notice> };
    view! {
        <Router>
            <header class="bar">
                <nav>
                    <a class="brand" href="/"><img src="/assets/icon.svg" alt="" width="22" height="22"/>"nodeproof"</a>
                    <a href="/">"Runs"</a>
                </nav>
            </header>
            <main>
                <Routes fallback=missing>
                    <Route path=path!("/") view=list::Page/>
                    <Route path=path!("/runs/:id") view=run::Page/>
                </Routes>
            </main>
        </Router>
    }
}
