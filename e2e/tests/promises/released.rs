//! The flags, runs, notes, scenario, state and permissions of a7081a9.

use std::{collections::BTreeSet, fs, path::PathBuf};

use anyhow::{Context, Result};
use nodeproof_e2e::{Sandbox, copy_tree, finish, holds, in_package};
use nodeproof_host::Home;
use nodeproof_probe::Permission;
use nodeproof_provision::cluster::state::State;
use serde_json::{Value, json};

fn released(name: &str) -> PathBuf {
    in_package("released/a7081a9").join(name)
}

fn read(name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(released(name))?)?)
}

/// The JSON that a command prints, with a state of its own and no engine.
async fn printed(sandbox: &Sandbox, line: &str) -> Result<Value> {
    let mut command = sandbox.command(&format!("{line} --output json"))?;
    command.env("NODEPROOF_HOME", sandbox.path("home")).env("DOCKER_HOST", "unix:///absent");
    Ok(serde_json::from_str(&finish(command.spawn()?, "").await?.expect(0)?)?)
}

#[tokio::test]
async fn every_command_takes_its_flags_with_their_variables_and_defaults() -> Result<()> {
    let (sandbox, flags) = (Sandbox::new()?, read("flags.json")?);
    for (command, parts) in flags.as_object().context("no commands")? {
        let help = sandbox.run(&format!("{command} --help")).await?.expect(0)?;
        let help = help.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in parts.as_array().into_iter().flatten().filter_map(Value::as_str) {
            // A switch must not have come to take a value.
            let is_there = help.match_indices(part).any(|(at, _)| {
                let rest = &help[at + part.len()..];
                !part.starts_with('-') || rest.is_empty() || rest.starts_with([' ', '.']) && !rest.starts_with(" <")
            });
            assert!(is_there, "{command} has lost {part}: {help}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_run_of_each_kind_opens_whole_from_its_record_and_from_its_events() -> Result<()> {
    let (sandbox, mut kinds) = (Sandbox::new()?, BTreeSet::new());
    copy_tree(&released("store"), &sandbox.store())?;
    let listing = printed(&sandbox, "runs").await?;
    assert!(holds(&listing, &read("runs.json")?), "{listing}");
    for id in listing["runs"].as_array().into_iter().flatten().filter_map(|run| run["id"].as_str()) {
        let (stored, show) = (read(&format!("store/{id}/run.json"))?, format!("show {id}"));
        assert!(holds(&printed(&sandbox, &show).await?, &stored), "{id}");
        fs::remove_file(sandbox.store().join(id).join("run.json"))?;
        assert!(holds(&printed(&sandbox, &show).await?, &stored), "the events of {id}");
        kinds.insert(format!("{} {}", stored["command"], stored["plan"]["foreign"]));
    }
    assert_eq!(kinds.len(), 6, "{kinds:?}");
    Ok(())
}

#[tokio::test]
async fn a_note_stays_with_its_failure() -> Result<()> {
    let sandbox = Sandbox::new()?;
    copy_tree(&released("store"), &sandbox.store())?;
    let (_server, url) = sandbox.serve("").await?;
    nodeproof_host::init_tls();
    let request = reqwest::Client::builder().no_proxy().build()?.get(format!("{url}/api/failures"));
    let failures: Value = serde_json::from_str(&request.send().await?.text().await?)?;
    let note = read("store/notes/preflight.kubeadmversionskew.json")?;
    assert!(
        failures["groups"].as_array().into_iter().flatten().any(|group| holds(&group["note"], &note)),
        "{failures}"
    );
    Ok(())
}

#[tokio::test]
async fn a_scenario_gives_the_same_plan() -> Result<()> {
    let sandbox = Sandbox::new()?;
    copy_tree(&released("scenario"), &sandbox.path(""))?;
    let planned = printed(&sandbox, "plan scenario.yaml --name c").await?;
    assert!(holds(&planned, &read("plan.json")?), "{planned}");
    Ok(())
}

#[tokio::test]
async fn a_kept_cluster_s_state_opens_whole() -> Result<()> {
    let sandbox = Sandbox::new()?;
    copy_tree(&released("kept"), &sandbox.path("home/state/clusters/kept"))?;
    let state = State::load(&Home::at(&sandbox.path("home")), "kept")?;
    assert!(holds(&json!(state), &read("kept/cluster.json")?), "{state:?}");
    let listed = &printed(&sandbox, "clusters").await?["clusters"][0];
    assert!(holds(listed, &json!({ "status": "stopped", "workers": ["kept-worker", "kept-worker2"] })), "{listed}");
    Ok(())
}

/// A later probe may ask for more, and is then skipped.
#[test]
fn the_cluster_role_allows_every_probe_of_its_day() -> Result<()> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(released("rbac.yaml"))?)?;
    let role = objects.iter().find(|object| object["kind"] == "ClusterRole").context("no role")?;
    let is_old =
        |it: &Permission| it.probes.is_empty() || it.probes.iter().any(|probe| crate::library::PROBES.contains(probe));
    for permission in Permission::all().filter(is_old) {
        let has = |list: &Value, word: &str| list.as_array().is_some_and(|words| words.contains(&json!(word)));
        let allows = |rule: &Value| {
            let (names, Permission { verb, group, resource, .. }) = (&rule["resourceNames"], permission);
            let is_named = names.is_null() || permission.resource_name().is_some_and(|name| has(names, name));
            is_named && has(&rule["verbs"], verb) && has(&rule["apiGroups"], group) && has(&rule["resources"], resource)
        };
        assert!(role["rules"].as_array().into_iter().flatten().any(allows), "{permission}");
    }
    Ok(())
}
