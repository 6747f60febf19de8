//! A group's note and ticket, and the form that changes them.

use gloo_net::http::Method;
use leptos::{ev::SubmitEvent, prelude::*, task::spawn_local};
use nodeproof_analysis::failures::{Group, Note};

use crate::{
    access::{Access, access},
    api, nav,
    parts::{ago, all, boxed, card, maybe, outward, para, sentence, span},
};

pub fn view(group: &Group) -> AnyView {
    let (note, editing) = (RwSignal::new(group.note.clone().unwrap_or_default()), RwSignal::new(false));
    let (path, access) = (format!("/api/failures/{}/note", nav::encode(&group.id)), access());
    let content = move || {
        if editing.get() {
            let path = path.clone();
            let obstacle = |access: Access| access.obstacle("The server's token for writing lets you keep notes.");
            return access.show("The note cannot be changed", move |access| {
                obstacle(access).unwrap_or_else(|| form(path.clone(), note, editing))
            });
        }
        let Note { text, ticket, updated_at } = note.get();
        let label = if updated_at.is_some() { "Edit" } else { "Add a note" };
        let edit = view! { <button class="edit" on:click=move |_| editing.set(true)>{label}</button> }.into_any();
        all([
            maybe((!text.is_empty()).then(|| para("written", text))),
            maybe((!ticket.is_empty()).then(|| boxed("ticket", [outward(Some(ticket.clone()), ticket)]))),
            boxed("row", [edit, maybe(updated_at.map(|at| boxed("soft small", [span("", "Written "), ago(at)])))]),
        ])
    };
    card("annotation", "Note", "What the team knows of this.", content.into_any())
}

fn form(path: String, note: RwSignal<Note>, editing: RwSignal<bool>) -> AnyView {
    let Note { text, ticket, .. } = note.get_untracked();
    let (draft, problem) = (RwSignal::new(note.get_untracked()), RwSignal::new(None));
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        let (path, json) = (path.clone(), serde_json::to_string(&draft.get_untracked()).unwrap_or_default());
        spawn_local(async move {
            match api::write(Method::PUT, &path, json.into()).await.and_then(|body| api::parse(&body)) {
                Ok(stored) => drop((note.try_set(stored), editing.try_set(false))),
                Err(failure) => drop(problem.try_set(Some(failure.message))),
            }
        });
    };
    view! {
        <form class="stack" on:submit=submit>
            <label>"Note"<textarea rows="3" prop:value=text on:input=move |event| draft.write().text = event_target_value(&event)></textarea></label>
            <label>"Ticket"<input type="url" placeholder="https://" prop:value=ticket on:input=move |event| draft.write().ticket = event_target_value(&event)/></label>
            {move || problem.get().map(|problem: String| view! { <p class="fail tinted" role="alert">{sentence(&problem)}</p> })}
            <div class="row">
                <button class="primary">"Save"</button>
                <button type="button" on:click=move |_| editing.set(false)>"Cancel"</button>
            </div>
        </form>
    }
    .into_any()
}
