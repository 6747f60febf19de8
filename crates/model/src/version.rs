//! Kubernetes versions as people write them.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A Kubernetes 1.x version. Without a patch it stands for any release of that minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub minor: u16,
    pub patch: Option<u16>,
}

impl Version {
    /// Whether `actual` is a release that this version stands for.
    pub fn admits(self, actual: Version) -> bool {
        self.minor == actual.minor && (self.patch.is_none() || self.patch == actual.patch)
    }
}

#[derive(Debug)]
pub struct InvalidVersion(String);

impl FromStr for Version {
    type Err = InvalidVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let trimmed = text.trim();
        let parts = trimmed.strip_prefix(['v', 'V']).unwrap_or(trimmed).split('.');
        let number = |part: &str| part.parse().ok().filter(|_| !part.starts_with('+'));
        match parts.map(number).collect::<Option<Vec<u16>>>().as_deref() {
            Some(&[1, minor]) => Ok(Version { minor, patch: None }),
            Some(&[1, minor, patch]) => Ok(Version { minor, patch: Some(patch) }),
            _ => Err(InvalidVersion(text.to_owned())),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

impl TryFrom<String> for Version {
    type Error = InvalidVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for InvalidVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is not a Kubernetes version; write it like 1.34 or v1.34.3", self.0)
    }
}

impl std::error::Error for InvalidVersion {}

#[cfg(test)]
mod tests {
    use super::*;

    fn version(text: &str) -> Version {
        text.parse().unwrap()
    }

    #[test]
    fn reads_the_usual_spellings_and_no_others() {
        assert_eq!(version("v1.34.3\n").to_string(), "1.34.3");
        assert_eq!(version("1.30").to_string(), "1.30");
        for bad in ["", "1", "2.1", "1.", "1.x", "1.+3", "1.34.3.1", "latest", "1,34"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_minor_admits_its_patches() {
        assert!(version("1.34").admits(version("1.34.3")));
        assert!(!version("1.34.2").admits(version("1.34.3")));
        assert!(!version("1.33").admits(version("1.34.3")));
    }
}
