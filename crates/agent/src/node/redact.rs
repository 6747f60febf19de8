//! Takes credentials out of a file's text before it leaves the node. Its lines, and its syntax, stay as they are.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

const REDACTED: &str = "[redacted]";

/// Each with the context that stays as its first group, and the secret as its second.
static SECRETS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let key = r"[\w.-]*(?:token|passw(?:or)?d|secret|credentials?|key|key[-_]data|auth|authorization)";
    [
        r"()(-----BEGIN [A-Z ]*PRIVATE KEY-----[^\x00]*?(?:-----END[A-Z ]*-----|$))".to_owned(),
        format!(
            r#"(?i)({key}["']?[ \t]*[:=][ \t]*\[?[ \t]*)("(?:[^"\\\n]|\\.)*"|'[^'\n]*'|[^\s"',\[\]{{}}][^\n"',}}]*)"#
        ),
        r#"(?i)(\b(?:bearer|basic) +)([^\s"']+)"#.to_owned(),
        r"(://)([^/\s:@]*:[^/\s]*)@".to_owned(),
        r"()(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)".to_owned(),
    ]
    .iter()
    .filter_map(|pattern| Regex::new(pattern).ok())
    .collect()
});

pub fn text(text: &str) -> String {
    SECRETS.iter().fold(text.to_owned(), |text, secret| secret.replace_all(&text, replace).into_owned())
}

fn replace(found: &Captures) -> String {
    let (before, secret) = (&found[1], &found[2]);
    let after = &found[0][before.len() + secret.len()..];
    let quote = secret.chars().next().filter(|first| "\"'".contains(*first)).map(String::from).unwrap_or_default();
    match secret.trim() {
        "true" | "false" | "null" | "\"\"" => found[0].to_owned(),
        _ => format!("{before}{quote}{REDACTED}{quote}{after}{}", "\n".repeat(secret.matches('\n').count())),
    }
}

/// Of a kubeconfig, only the server is kept, and whether the token looks like a service account's.
pub fn kubeconfig(whole: &str) -> String {
    let keep = |line: &str| match line.trim().split_once(':') {
        Some(("server", _)) => text(line.trim()),
        Some(("token", token)) if token.contains("eyJ") => "token: a JSON web token".to_owned(),
        Some(("token", _)) => "token: not a JSON web token".to_owned(),
        _ => String::new(),
    };
    whole.lines().map(|line| keep(line) + "\n").collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_is_left_in_any_syntax_and_no_line_moves() {
        assert_eq!(SECRETS.len(), 5);
        let files = [
            r#"{"policy": {"k8s_auth_token": "hunter2", "type": "k8s"}, "etcd_key":"hun\"ter2"}"#,
            "[registry.configs.\"r\".auth]\n  password = 'hunter2'\n  auth = \"hunter2\"\nx = { identitytoken = \"hunter2\" }",
            "staticPodURLHeader:\n  Authorization:\n  - Bearer hunter2\n  client-key-data: hunter2\n",
            "Environment=\"HTTPS_PROXY=http://me:hunter2@proxy:3128\" AWS_SECRET_ACCESS_KEY=hunter2",
            "--token=hunter2\nheader = { authorization = [\"hunter2\"] }",
            "a: |\n -----BEGIN EC PRIVATE KEY-----\n hunter2\n -----END EC PRIVATE KEY-----\nb: 1",
        ];
        for file in files {
            let redacted = text(file);
            assert!(!redacted.contains("ter2") && redacted.lines().count() == file.lines().count(), "{redacted}");
        }
        assert!(serde_json::from_str::<serde_json::Value>(&text(files[0])).is_ok());
    }

    #[test]
    fn settings_that_are_no_secret_stay() {
        let file = "authorization:\n  mode: Webhook\nserverTLSBootstrap: true\nuse_token: false\nmaxPods: 50\n";
        assert_eq!(text(file), file);
    }

    #[test]
    fn of_a_kubeconfig_only_the_form_of_the_token_is_told() {
        let file = "users:\n- user:\n    token: hunter2\n    password: hunter2\n    server: https://a:443\n";
        assert_eq!(kubeconfig(file), "\n\ntoken: not a JSON web token\n\nserver: https://a:443\n");
    }
}
