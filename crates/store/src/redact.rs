//! Removes credentials from text before it is stored or shown.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Each pattern's first group, if it has one, is context that stays.
static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    [
        // A bootstrap token. Its first half is its public id.
        r"\b([a-z0-9]{6}\.)[a-z0-9]{16}\b",
        // A JSON web token, such as a service account's.
        r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"(client-key-data: *)\S+",
        r"(?i)(authorization: *(?:bearer|basic) +)\S+",
        // The user and password in a URL, such as a proxy's.
        r"(://)[^/\s:@]*:[^/\s]*@",
    ]
    .iter()
    .map(|pattern| Regex::new(pattern).expect("the patterns are fixed and tested"))
    .collect()
});

pub(crate) fn text(text: &str) -> String {
    SECRETS.iter().fold(text.to_owned(), |text, secret| secret.replace_all(&text, "${1}[redacted]").into_owned())
}

pub(crate) fn json(value: &mut Value) {
    match value {
        Value::String(string) => *string = text(string),
        Value::Array(items) => items.iter_mut().for_each(json),
        Value::Object(fields) => fields.values_mut().for_each(json),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_their_context_stays() {
        for (before, after) in [
            ("token: abcdef.0123456789abcdef", "token: abcdef.[redacted]"),
            ("sent eyJhbGciOiJSUzI1.eyJhdWQiOlsiaHR0.c2ln twice", "sent [redacted] twice"),
            ("a\n-----BEGIN RSA PRIVATE KEY-----\nMII\n-----END RSA PRIVATE KEY-----\nb", "a\n[redacted]\nb"),
            ("cut -----BEGIN PRIVATE KEY-----\nMII", "cut [redacted]"),
            ("client-key-data: LS0t\n", "client-key-data: [redacted]\n"),
            ("Authorization: Bearer abc", "Authorization: Bearer [redacted]"),
            ("HTTPS_PROXY=http://me:p@ss@proxy:3128/", "HTTPS_PROXY=http://[redacted]proxy:3128/"),
        ] {
            assert_eq!(text(before), after);
        }
    }

    #[test]
    fn ordinary_text_is_untouched() {
        let plain = "https://10.96.0.1:443/api kindest/node:v1.34.3@sha256:08497ee1 kubernetes.default.svc.";
        assert_eq!(text(plain), plain);
    }
}
