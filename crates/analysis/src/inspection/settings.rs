//! The settings in a node's files, whatever their syntax, and the command that changes one.

use std::collections::BTreeMap;

use nodeproof_node::{File, Role};
use serde_json::Value;

use super::suspect::command;

/// The key under which a file that cannot be parsed says why.
const SYNTAX: &str = "(syntax)";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Setting {
    pub file: String,
    pub role: Role,
    /// Its own name, without those of what it is in.
    pub name: String,
    pub value: String,
    /// Counted from 1, where only one line can be meant.
    pub line: Option<usize>,
    /// Whether that line has nothing else, and no syntax depends on it.
    pub stands_alone: bool,
    /// Whether that line has its value more than once.
    pub is_repeated: bool,
}

/// By their whole keys. Of a key that is set twice, the last counts.
pub(super) fn of(file: &File) -> BTreeMap<String, Setting> {
    let (text, mut pairs) = (file.text.as_str(), Vec::new());
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';', '[']));
    let split = |at: char| lines().map(move |line| line.split_once(at).unwrap_or((line, "true")));
    let parsed: Result<Value, String> = match file.role {
        _ if file.role == Role::Cni || file.path.ends_with(".json") => serde_json::from_str(text).map_err(said),
        Role::Kubelet => serde_saphyr::from_str(text).map_err(said),
        Role::Runtime => toml::from_str(text).map_err(said),
        Role::KubeletFlags | Role::KubeletUnit | Role::RuntimeUnit => Ok(listed(false, split('='))),
        Role::Resolver => Ok(listed(false, split(' '))),
        Role::Hosts => Ok(listed(
            true,
            lines().flat_map(|line| {
                let mut words = line.split_whitespace();
                let address = words.next().unwrap_or_default();
                words.map(move |name| (name, address))
            }),
        )),
        Role::Cni | Role::CniCredentials => Ok(listed(false, split(':'))),
    };
    match parsed {
        Ok(value) => flatten(String::new(), "", &value, &mut pairs),
        Err(why) => pairs.push((SYNTAX.to_owned(), SYNTAX.to_owned(), why)),
    }
    let setting = |(key, name, value): (String, String, String)| {
        let having = |parts: &[&str]| -> Vec<(usize, &str)> {
            let numbered = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
            numbered.filter(|(_, line)| parts.iter().all(|part| line.contains(part))).collect()
        };
        // An item of a list may be on a line of its own.
        let found = Some(having(&[&name, &value])).filter(|all| !all.is_empty()).unwrap_or_else(|| having(&[&value]));
        let line = if let [only] = found[..] { Some(only) } else { None };
        let is_all =
            |line: &str| line.trim().starts_with(&name) && line.trim_end_matches(['"', '\'']).ends_with(&value);
        let stands_alone = file.role != Role::Cni && line.is_some_and(|(_, line)| is_all(line));
        let is_repeated = line.is_some_and(|(_, line)| line.matches(&value).count() > 1);
        let line = line.map(|(number, _)| number);
        (key, Setting { file: file.path.clone(), role: file.role, name, value, line, stands_alone, is_repeated })
    };
    pairs.into_iter().map(setting).collect()
}

fn said(error: impl ToString) -> String {
    format!("it cannot be parsed: {}", error.to_string().lines().next().unwrap_or_default())
}

/// The values of keys that add up are joined.
fn listed<'a>(all_add_up: bool, pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Value {
    let mut all: BTreeMap<&str, String> = BTreeMap::new();
    for (key, value) in pairs.map(|(key, value)| (key.trim(), value.trim())) {
        let adds_up = all_add_up || ["Environment", "EnvironmentFile", "ExecStartPre", "nameserver"].contains(&key);
        let earlier = all.remove(key).filter(|_| adds_up).map(|earlier| earlier + " ").unwrap_or_default();
        all.insert(key, earlier + value);
    }
    serde_json::json!(all)
}

fn flatten(key: String, name: &str, value: &Value, pairs: &mut Vec<(String, String, String)>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| {
            flatten(if key.is_empty() { name.clone() } else { format!("{key}.{name}") }, name, value, pairs)
        }),
        // An item that has a type, as a CNI plugin does, keeps its key wherever in the list it is.
        Value::Array(items) => items.iter().enumerate().for_each(|(place, item)| {
            let id = item["type"].as_str().map_or(place.to_string(), str::to_owned);
            flatten(format!("{key}[{id}]"), name, item, pairs)
        }),
        Value::String(text) => pairs.push((key, name.to_owned(), text.clone())),
        Value::Null => {}
        other => pairs.push((key, name.to_owned(), other.to_string())),
    }
}

impl Setting {
    pub fn place(&self) -> String {
        self.line.map_or(self.file.clone(), |line| format!("{}, line {line}", self.file))
    }

    /// The command that gives it another value, or with none, removes it.
    pub fn change(&self, to: Option<&str>) -> Option<String> {
        let line = self
            .line
            .filter(|_| self.file.starts_with('/') && ![Role::CniCredentials, Role::Hosts].contains(&self.role))?;
        let escaped = |text: &str, special: &str| -> String {
            text.chars().flat_map(|c| special.contains(c).then_some('\\').into_iter().chain([c])).collect()
        };
        let script = match to {
            Some(to) if to.contains("[redacted]") || to.contains('\n') => return None,
            Some(to) => {
                let [name, old] = [&self.name, &self.value].map(|text| escaped(text, r"\/.*[]^$"));
                let new = escaped(to, r"\/&");
                match self.is_repeated {
                    true => format!(r"{line}s/\({name}[^[:alnum:]]*\){old}/\1{new}/"),
                    false => format!("{line}s/{old}/{new}/"),
                }
            }
            None if self.stands_alone => format!("{line}d"),
            None => return None,
        };
        Some(command(["sed", "-i", &script, &self.file])? + restart(self.role, &self.file))
    }
}

/// What has a change to a file take effect, after ` && `.
pub(super) fn restart(role: Role, path: &str) -> &'static str {
    match (role, path.contains("crio")) {
        (Role::Kubelet, _) => " && systemctl restart kubelet",
        (Role::KubeletUnit, _) => " && systemctl daemon-reload && systemctl restart kubelet",
        (Role::Runtime, false) => " && systemctl restart containerd",
        (Role::Runtime, true) => " && systemctl restart crio",
        (Role::RuntimeUnit, false) => " && systemctl daemon-reload && systemctl restart containerd",
        (Role::RuntimeUnit, true) => " && systemctl daemon-reload && systemctl restart crio",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(role: Role, path: &str, text: &str) -> BTreeMap<String, Setting> {
        of(&File { role, path: path.to_owned(), text: text.to_owned() })
    }

    /// Runs the command's sed on a file with this text.
    fn changed(role: Role, text: &str, key: &str, to: Option<&str>) -> String {
        let file = tempfile::Builder::new().prefix("it's $(here) ").tempfile().unwrap();
        std::fs::write(&file, text).unwrap();
        let command = read(role, file.path().to_str().unwrap(), text)[key].change(to).unwrap();
        let sed = command.split(" && ").next().unwrap();
        assert!(std::process::Command::new("sh").args(["-c", sed]).status().unwrap().success(), "{sed}");
        std::fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_command_changes_that_setting_and_no_other() {
        let yaml = "# maxPods: 5\r\nclusterDNS:\r\n- 10.0.0.99\r\nmaxPods: 5\r\n";
        assert_eq!(changed(Role::Kubelet, yaml, "clusterDNS[0]", Some("10.0.0.10")), yaml.replace(".99", ".10"));
        assert_eq!(changed(Role::Kubelet, "a: 1\nmaxPods: 5\n", "maxPods", None), "a: 1\n");
        let json = r#"{"plugins": [{"type": "p", "snat": false, "capabilities": {"portMappings": false}}]}"#;
        let key = "plugins[p].capabilities.portMappings";
        assert_eq!(changed(Role::Cni, json, key, Some("true")), json.replace("false}", "true}"));
        assert_eq!(changed(Role::Runtime, "[a]\n  b = \"/x/y.z\"\n", "a.b", Some("/p&q")), "[a]\n  b = \"/p&q\"\n");
    }

    #[test]
    fn a_file_that_cannot_be_parsed_says_so() {
        for role in [Role::Cni, Role::Kubelet, Role::Runtime] {
            assert!(read(role, "/f", "{ a: [")[SYNTAX].value.starts_with("it cannot be parsed: "));
        }
    }
}
