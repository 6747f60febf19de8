//! The keyboard: `/` goes to the search, and arrows move in a grid, which is one stop of the Tab key.

use leptos::{ev, prelude::*};
use wasm_bindgen::JsCast;
use web_sys::{Element, HtmlElement};

pub fn start() {
    window_event_listener(ev::keydown, |key| {
        let Some(from) = key.target().and_then(|target| target.dyn_into::<Element>().ok()) else { return };
        if key.ctrl_key() || key.meta_key() || key.alt_key() || from.matches("input, textarea, select") == Ok(true) {
            return;
        }
        let to = match key.key().as_str() {
            "/" => document().query_selector("input[type=search]").ok().flatten(),
            "ArrowLeft" => neighbour(&from, 0, -1),
            "ArrowRight" => neighbour(&from, 0, 1),
            "ArrowUp" => neighbour(&from, -1, 0),
            "ArrowDown" => neighbour(&from, 1, 0),
            _ => None,
        };
        if let Some(to) = to.and_then(|to| to.dyn_into::<HtmlElement>().ok()) {
            key.prevent_default();
            let _ = to.focus();
        }
    });
}

/// The next link in that direction, past any empty cell.
fn neighbour(from: &Element, down: i32, right: i32) -> Option<Element> {
    let place = |element: &Element| {
        std::iter::successors(element.previous_element_sibling(), Element::previous_element_sibling).count()
    };
    let cell = from.closest(".arrows td").ok()??;
    let row = cell.parent_element()?;
    let (rows, mut y, mut x) = (row.parent_element()?.children(), place(&row) as u32, place(&cell) as u32);
    loop {
        (y, x) = (y.checked_add_signed(down)?, x.checked_add_signed(right)?);
        if let Ok(Some(link)) = rows.item(y)?.children().item(x)?.query_selector("a") {
            return Some(link);
        }
    }
}

/// The `tabindex` for each link of a grid in turn, so that only the first is a stop.
pub fn stops() -> impl FnMut() -> i32 {
    let mut is_first = true;
    move || if std::mem::take(&mut is_first) { 0 } else { -1 }
}
