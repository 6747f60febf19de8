//! What a run really ran on.

use nodeproof_names::open_enum;
use serde::{Deserialize, Serialize};
use strum::Display;

/// Filled in as a run goes, so a run that stopped early has gaps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Environment {
    pub nodeproof: String,
    /// The operating system and architecture that nodeproof itself ran on.
    pub platform: String,
    pub engine: Option<EngineKind>,
    pub engine_version: Option<String>,
    pub kernel: Option<String>,
    pub cgroup_version: Option<String>,
    pub kind: Option<String>,
    /// The control plane's exact version.
    pub kubernetes: Option<String>,
    pub cni: Option<Cni>,
    pub cni_version: Option<String>,
    /// The DaemonSet of a CNI that is `other`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cni_agent: Option<String>,
    /// The API server's address, for a cluster that someone else made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    pub cni_manifest_sha256: Option<String>,
    pub node_ranges: Vec<ipnet::Ipv4Net>,
    pub images: Vec<Image>,
    pub fallbacks: Vec<Fallback>,
    pub git_commit: Option<String>,
    pub git_branch: Option<String>,
    /// The repository's page at its host, where a CI system names one.
    pub repository_url: Option<String>,
    /// `github`, `gitlab` or `prow`.
    pub ci: Option<String>,
    pub job_url: Option<String>,
}

/// The branches whose runs others are measured against.
pub const MAIN_BRANCHES: [&str; 2] = ["main", "master"];

pub fn is_main_branch(branch: &str) -> bool {
    MAIN_BRANCHES.contains(&branch)
}

impl Environment {
    /// The pod network's name, for people.
    pub fn network(&self) -> Option<String> {
        self.cni_agent.clone().or_else(|| self.cni.map(|cni| cni.to_string()))
    }

    /// The known facts as labelled lines, for people.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let with_version = |name: String, version: &Option<String>| match version {
            Some(version) => format!("{name} {version}"),
            None => name,
        };
        let facts = [
            ("Kubernetes", self.kubernetes.clone()),
            ("Server", self.server.clone()),
            ("Network", self.network().map(|name| with_version(name, &self.cni_version))),
            ("Engine", self.engine.map(|engine| with_version(format!("{engine} Docker"), &self.engine_version))),
            ("kind", self.kind.clone()),
            ("Kernel", self.kernel.clone()),
            ("cgroups", self.cgroup_version.as_ref().map(|version| format!("v{version}"))),
            ("Node ranges", self.node_ranges.iter().map(ToString::to_string).reduce(|a, b| format!("{a}, {b}"))),
            ("Branch", self.git_branch.clone()),
            ("Commit", self.git_commit.clone()),
            ("Job", self.job_url.clone()),
            ("nodeproof", Some(format!("{} on {}", self.nodeproof, self.platform))),
        ];
        facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum EngineKind {
    Host,
    Private,
}

open_enum! {
    Cni in "lowercase" {
        Calico,
        Routed,
        /// One that `--cni-manifest` installed, or that someone else's cluster has.
        Other,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    pub reference: String,
    pub id: Option<String>,
    /// `registry`, `engine`, `archive` or `packages`.
    pub source: String,
}

/// A place where a run had to use something other than its first choice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fallback {
    pub part: Part,
    /// What was used instead, and what therefore went untested.
    pub summary: String,
    /// Why the first choice could not be had.
    pub reason: String,
}

open_enum! {
    Part in "kebab-case" { Engine, NodeImage, Cni, Storage, }
}
