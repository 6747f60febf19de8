//! Where a run was called from: the commit, the branch and the CI job.

use std::time::Duration;

use nodeproof_host::process;
use nodeproof_model::{Environment, is_main_branch, text::is_web_link};
use serde_json::Value;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Origin {
    ci: Option<&'static str>,
    commit: Option<String>,
    branch: Option<String>,
    repository_url: Option<String>,
    job_url: Option<String>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Origin {
    /// A CI system's word comes before git's, since its checkouts are on no branch.
    pub async fn find() -> Origin {
        let mut origin = Origin::of(&|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
        let git = async |arguments: &[&str]| {
            let answer =
                process::output(tokio::process::Command::new("git").args(arguments), Duration::from_secs(2)).await;
            answer.ok().map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        if origin.commit.is_none() {
            origin.commit = git(&["rev-parse", "HEAD"]).await;
        }
        if origin.branch.is_none() {
            origin.branch = git(&["branch", "--show-current"]).await;
        }
        origin
    }

    fn of(get: Variables) -> Origin {
        let origin = github(get).or_else(|| gitlab(get)).or_else(|| prow(get)).unwrap_or_default();
        let link = |url: Option<String>| url.filter(|url| is_web_link(url));
        let job_url = link(get("NODEPROOF_JOB_URL").or(origin.job_url));
        Origin { repository_url: link(origin.repository_url), job_url, ..origin }
    }

    pub fn record(self, environment: &mut Environment) {
        (environment.ci, environment.job_url) = (self.ci.map(str::to_owned), self.job_url);
        (environment.git_commit, environment.git_branch) = (self.commit, self.branch);
        environment.repository_url = self.repository_url;
    }
}

/// A fork's `main` is not ours, and its runs must not become anyone's baseline.
fn proposed(branch: Option<String>, number: &str) -> String {
    branch.filter(|branch| !is_main_branch(branch)).unwrap_or_else(|| format!("pull/{number}"))
}

fn github(get: Variables) -> Option<Origin> {
    get("GITHUB_ACTIONS").filter(|value| value == "true")?;
    let server = get("GITHUB_SERVER_URL").unwrap_or_else(|| "https://github.com".to_owned());
    let repository_url = get("GITHUB_REPOSITORY").map(|repository| format!("{server}/{repository}"));
    let attempt =
        get("GITHUB_RUN_ATTEMPT").filter(|attempt| attempt != "1").map(|attempt| format!("/attempts/{attempt}"));
    let job = repository_url.clone().zip(get("GITHUB_RUN_ID"));
    // Of a pull request, the name is like `12/merge`.
    let name = get("GITHUB_REF_NAME").or_else(|| Some(get("GITHUB_REF")?.splitn(3, '/').nth(2)?.to_owned()));
    let number = name.as_deref().and_then(|name| name.strip_suffix("/merge")).unwrap_or("request");
    Some(Origin {
        ci: Some("github"),
        commit: get("GITHUB_SHA"),
        branch: get("GITHUB_HEAD_REF").map(|head| proposed(Some(head), number)).or(name),
        job_url: job.map(|(repository, id)| format!("{repository}/actions/runs/{id}{}", attempt.unwrap_or_default())),
        repository_url,
    })
}

fn gitlab(get: Variables) -> Option<Origin> {
    get("GITLAB_CI")?;
    let name = get("CI_MERGE_REQUEST_SOURCE_BRANCH_NAME")
        .or_else(|| get("CI_COMMIT_REF_NAME"))
        .or_else(|| get("CI_COMMIT_BRANCH"));
    Some(Origin {
        ci: Some("gitlab"),
        commit: get("CI_COMMIT_SHA"),
        branch: get("CI_MERGE_REQUEST_IID").map(|number| proposed(name.clone(), &number)).or(name),
        repository_url: get("CI_PROJECT_URL"),
        job_url: get("CI_JOB_URL"),
    })
}

fn prow(get: Variables) -> Option<Origin> {
    get("PROW_JOB_ID")?;
    let spec: Value = get("JOB_SPEC").and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
    // A periodic job has only extra ones.
    let refs = if spec["refs"].is_object() { &spec["refs"] } else { &spec["extra_refs"][0] };
    let of_refs = |key: &str| refs[key].as_str().map(str::to_owned);
    let branch = match (get("PULL_NUMBER"), get("JOB_TYPE").as_deref()) {
        (Some(number), _) => Some(proposed(get("PULL_HEAD_REF"), &number)),
        (_, Some("batch")) => Some("pull/batch".to_owned()),
        _ => get("PULL_BASE_REF").or_else(|| of_refs("base_ref")),
    };
    let commit = get("PULL_PULL_SHA").or_else(|| get("PULL_BASE_SHA"));
    Some(Origin {
        ci: Some("prow"),
        commit,
        branch,
        repository_url: of_refs("repo_link"),
        job_url: spyglass(get, &spec),
    })
}

/// Prow gives a job no link to itself. This is where its files go, beneath the prefix that its decoration may name.
fn spyglass(get: Variables, spec: &Value) -> Option<String> {
    let storage = |key: &str| spec["decoration_config"]["gcs_configuration"][key].as_str().unwrap_or_default();
    let prefix = Some(storage("job_url_prefix").trim_end_matches('/')).filter(|prefix| !prefix.is_empty())?;
    let (provider, bucket) = storage("bucket").split_once("://").unwrap_or(("gs", storage("bucket")));
    let place = match get("JOB_TYPE")?.as_str() {
        "presubmit" => {
            let (owner, name) = (get("REPO_OWNER")?, get("REPO_NAME")?);
            let repository =
                match (storage("path_strategy"), owner == storage("default_org"), name == storage("default_repo")) {
                    ("legacy" | "single", true, true) => String::new(),
                    ("legacy", true, false) => format!("{name}/"),
                    _ => format!("{owner}_{}/", name.replace('/', "_")),
                };
            format!("pr-logs/pull/{repository}{}", get("PULL_NUMBER")?)
        }
        "batch" => "pr-logs/pull/batch".to_owned(),
        _ => "logs".to_owned(),
    };
    let parts = [prefix, provider, bucket, storage("path_prefix"), &place, &get("JOB_NAME")?, &get("BUILD_ID")?];
    Some(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the commit, the branch and the job's link.
    fn read(variables: &str) -> String {
        let pairs = || variables.split_whitespace().filter_map(|pair| pair.split_once('='));
        let origin = Origin::of(&|name| pairs().rfind(|(known, _)| *known == name).map(|(_, value)| value.to_owned()));
        [origin.commit, origin.branch, origin.job_url].map(|value| value.unwrap_or("-".to_owned())).join(" ")
    }

    #[test]
    fn each_system_s_variables_are_read() {
        let github = "GITHUB_ACTIONS=true GITHUB_SERVER_URL=https://git.example GITHUB_REPOSITORY=o/r GITHUB_RUN_ID=7 GITHUB_SHA=abc";
        let gitlab = "GITLAB_CI=true CI_COMMIT_SHA=abc CI_COMMIT_REF_NAME=main CI_JOB_URL=https://git.example/j/7";
        let storage = r#"{"bucket":"b","path_strategy":"explicit","job_url_prefix":"https://prow.example/view/"}"#;
        let prow = format!(
            r#"PROW_JOB_ID=x JOB_NAME=job BUILD_ID=7 REPO_OWNER=o REPO_NAME=r
               JOB_SPEC={{"extra_refs":[{{"base_ref":"main"}}],"decoration_config":{{"gcs_configuration":{storage}}}}}"#
        );
        for (system, more, wanted) in [
            (github, "GITHUB_REF=refs/heads/a/b", "abc a/b https://git.example/o/r/actions/runs/7"),
            (
                github,
                "GITHUB_REF_NAME=12/merge GITHUB_HEAD_REF=fix GITHUB_RUN_ATTEMPT=2",
                "abc fix https://git.example/o/r/actions/runs/7/attempts/2",
            ),
            (
                github,
                "GITHUB_REF_NAME=12/merge GITHUB_HEAD_REF=main NODEPROOF_JOB_URL=https://other.example",
                "abc pull/12 https://other.example",
            ),
            (gitlab, "", "abc main https://git.example/j/7"),
            (gitlab, "CI_MERGE_REQUEST_IID=3 CI_JOB_URL=javascript:1", "abc pull/3 -"),
            (&prow, "JOB_TYPE=periodic", "- main https://prow.example/view/gs/b/logs/job/7"),
            (
                &prow,
                "JOB_TYPE=presubmit PULL_NUMBER=5 PULL_BASE_REF=main PULL_BASE_SHA=old PULL_PULL_SHA=abc",
                "abc pull/5 https://prow.example/view/gs/b/pr-logs/pull/o_r/5/job/7",
            ),
            (&prow, "JOB_TYPE=postsubmit PULL_BASE_REF=main PULL_BASE_SHA=abc JOB_SPEC={", "abc main -"),
            ("GITHUB_SHA=abc", "", "- - -"),
        ] {
            assert_eq!(read(&format!("{system} {more}")), wanted);
        }
    }
}
