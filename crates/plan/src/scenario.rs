//! The scenario file as it is written.

use nodeproof_model::{CauseCode, CniChoice, Exposure, Version};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{Invalid, names, one_of};

/// A larger file is surely not a scenario.
pub const MAX_SCENARIO_BYTES: usize = 256 * 1024;

/// Values are checked as they are read, so that an error carries its line.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub(crate) name: Option<ScenarioName>,
    pub(crate) kubernetes: Option<Version>,
    pub(crate) cni: Option<Choice<CniChoice>>,
    pub(crate) topology: Option<Choice<Topology>>,
    pub(crate) exposure: Option<Choice<Exposure>>,
    pub(crate) pools: Option<Vec<Pool>>,
    pub(crate) faults: Option<Vec<Fault>>,
    pub(crate) expect: Option<Expect>,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Topology {
    Flat,
    Split,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Fault {
    pub code: Choice<CauseCode>,
    pub node: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expect {
    pub causes: Vec<Choice<CauseCode>>,
}

/// One of an enum's names, in any case.
#[derive(Debug, PartialEq)]
pub(crate) struct Choice<T>(pub T);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pool {
    pub name: Option<PoolName>,
    pub count: Option<u32>,
    pub kubernetes: Option<Version>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct ScenarioName(pub String);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PoolName(pub String);

impl Scenario {
    /// Reads YAML or JSON, in UTF-8 or, with a byte-order mark, UTF-16.
    pub fn parse(bytes: &[u8]) -> Result<Scenario, Invalid> {
        if bytes.len() > MAX_SCENARIO_BYTES {
            return Err(Invalid(format!("a scenario may have at most {} KiB", MAX_SCENARIO_BYTES / 1024)));
        }
        let text = decode(bytes)?;
        let scenario: Option<Scenario> = serde_saphyr::from_str(&text).map_err(|error| {
            // Text copied from a web page has these, and they cannot be seen.
            let pasted = text.lines().position(|line| line.contains('\u{a0}'));
            let hint = pasted.map(|index| format!("\nLine {} has a no-break space; use plain spaces.", index + 1));
            Invalid(error.to_string().trim_start_matches("error: ").to_owned() + &hint.unwrap_or_default())
        })?;
        // More likely a failed export than a wish for the defaults.
        scenario.ok_or_else(|| Invalid("the file is empty; leave it out to get the default scenario".into()))
    }
}

fn decode(bytes: &[u8]) -> Result<String, Invalid> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| match rest.as_chunks::<2>() {
        (pairs, []) => String::from_utf16(&pairs.iter().copied().map(unit).collect::<Vec<_>>()).ok(),
        _ => None,
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    };
    text.filter(|text| !text.contains('\0')).ok_or_else(|| Invalid("this is not UTF-8 text; save it as UTF-8".into()))
}

impl<'de, T: strum::VariantArray + std::fmt::Display + Copy> Deserialize<'de> for Choice<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        one_of("value", &String::deserialize(input)?).map(Choice).map_err(D::Error::custom)
    }
}

impl TryFrom<String> for ScenarioName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        let name = name.trim();
        if name.is_empty() || name.chars().count() > 100 || name.chars().any(char::is_control) {
            return Err(Invalid("a scenario's name is one line of 1 to 100 characters".into()));
        }
        Ok(ScenarioName(name.to_owned()))
    }
}

impl TryFrom<String> for PoolName {
    type Error = Invalid;

    fn try_from(name: String) -> Result<Self, Invalid> {
        names::label("pool", &name).map(PoolName)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "name: nightly\nkubernetes: \"1.34\"\ncni: routed\npools:\n  - { name: a, count: 2 }\n";

    fn error(text: &str) -> String {
        Scenario::parse(text.as_bytes()).unwrap_err().0
    }

    #[test]
    fn every_usual_way_of_saving_gives_the_same_scenario() {
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let json = r#"{"name":"nightly","kubernetes":"v1.34","cni":"routed","pools":[{"name":"a","count":2}]}"#;
        let texts = [
            CLEAN.replace('\n', "\r\n"),
            format!("\u{feff}{CLEAN}"),
            format!("---\n# A comment.\n{CLEAN}"),
            CLEAN.replace('"', "").replace("routed", "Routed"),
            json.to_owned(),
        ];
        let clean = Scenario::parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(clean.cni, Some(Choice(CniChoice::Routed)));
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
            assert_eq!(Scenario::parse(&bytes).as_ref(), Ok(&clean), "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn an_unquoted_version_keeps_its_zero() {
        assert_eq!(Scenario::parse(b"kubernetes: 1.40").unwrap().kubernetes.unwrap().minor, 40);
    }

    #[test]
    fn an_empty_file_is_refused() {
        for text in ["", "# Nothing yet.\n", "---\n"] {
            assert!(error(text).contains("is empty"));
        }
    }

    #[test]
    fn errors_name_the_line_and_the_fault() {
        for (text, wanted) in [
            ("name: a\npols: []", "pols"),
            ("name: a\ncni: flannel", "choose from auto, calico, routed"),
            ("name: a\nkubernetes: latest", "not a Kubernetes version"),
            ("pools:\n  - name: Big Pool", "cannot name a pool"),
            ("pools:\n  - count: -1", "-1"),
            ("name: a\nname: b", "duplicate"),
            ("# Pasted.\nname:\u{a0}a", "Line 2 has a no-break space"),
        ] {
            let error = error(text);
            assert!(error.contains(wanted) && error.contains("line 2"), "{text}: {error}");
        }
    }

    #[test]
    fn binary_and_huge_files_are_refused() {
        assert!(Scenario::parse(b"name: \xe9").unwrap_err().0.contains("UTF-8"));
        assert!(error(&"#".repeat(MAX_SCENARIO_BYTES + 1)).contains("at most 256 KiB"));
    }
}
