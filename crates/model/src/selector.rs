//! Label selectors, as `kubectl --selector` takes them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// The default matches everything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Selector(String);

/// A key, whether the label has to be so or must not be, and its values if it is about any.
type Requirement<'a> = (&'a str, bool, Option<Vec<&'a str>>);

impl Selector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let holds = |(key, wanted, values): Requirement| {
            wanted == labels.get(key).is_some_and(|value| values.is_none_or(|values| values.contains(&value.as_str())))
        };
        self.0.is_empty() || terms(&self.0).all(|term| requirement(term).is_some_and(holds))
    }
}

/// Splits at the commas that are outside brackets.
fn terms(text: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let ends_a_term = move |c| {
        is_inside = c == '(' || is_inside && c != ')';
        c == ',' && !is_inside
    };
    text.split(ends_a_term).map(str::trim)
}

fn requirement(term: &str) -> Option<Requirement<'_>> {
    let is_word = |word: &str, also: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c));
    let (key, rest) = term.split_at(term.find(['=', '!', ' ', '(']).unwrap_or(term.len()));
    let one = |operator| Some(vec![rest.trim().strip_prefix(operator)?.trim()]);
    let set = |operator| {
        let values = rest.trim().strip_prefix(operator)?.trim().strip_prefix('(')?.strip_suffix(')')?;
        Some(values.split(',').map(str::trim).collect())
    };
    let (key, wanted, values) = match term.strip_prefix('!') {
        Some(key) => (key.trim(), false, None),
        None if rest.is_empty() => (key, true, None),
        None => match one("==").or(one("=")).or(set("in")) {
            Some(values) => (key, true, Some(values)),
            None => (key, false, Some(one("!=").or(set("notin"))?)),
        },
    };
    let is_valid = !key.is_empty() && is_word(key, "-_./") && values.iter().flatten().all(|it| is_word(it, "-_."));
    is_valid.then_some((key, wanted, values))
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Selector, String> {
        match terms(text).find(|term| requirement(term).is_none()) {
            Some(_) => {
                Err(format!("{text:?} is not a label selector; write it like pool=gpu,zone!=a or pool in (a,b)"))
            }
            None => Ok(Selector(text.trim().to_owned())),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_means_what_it_does_to_kubectl() {
        let labels = BTreeMap::from([("pool".into(), "gpu".into()), ("a.io/empty".into(), String::new())]);
        let matches = |text: &str| text.parse::<Selector>().map(|selector| selector.matches(&labels)).ok();
        for text in
            ["pool=gpu", " pool == gpu ", "pool", "!zone", "zone!=a", "a.io/empty=", "pool in (a, gpu),zone notin (b)"]
        {
            assert_eq!(matches(text), Some(true), "{text}");
        }
        for text in ["pool=cpu", "zone", "!pool", "pool!=gpu", "zone=", "pool notin (gpu)", "pool=gpu,zone in (a)"] {
            assert_eq!(matches(text), Some(false), "{text}");
        }
        for text in ["", "pool=gpu,", "pool: gpu", "pool in gpu", "pool in (a", "=a", "a=b=c", "!a=b", "pool gpu"] {
            assert_eq!(matches(text), None, "{text}");
        }
    }
}
