//! A component on which the failure depends, and which is stopped, frozen, starved, gone or silent.

use nodeproof_node::{Component, Process};

use crate::inspection::scene::*;

/// Of one core. No component does its work on less.
const LEAST_CPU: f64 = 0.03;

/// Of open files, or of processes.
const LEAST_LIMIT: u64 = 64;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let mut all = Vec::new();
    for view in &scene.views {
        let (state, matters) = (view.node.state, |component| depends_on(scene, view, component));
        let suspect = |place: &str, text: &str| {
            Suspect::new(Mechanism::ComponentStalled, &Part::Process.to_string(), view.node.name, place, text)
        };
        all.extend(state.processes.iter().filter(|it| matters(it.component)).filter_map(|it| {
            let (text, undo, support) = held_back(it).or_else(|| limited(it))?;
            let suspect = suspect(&format!("{}, pid {}", it.name, it.pid), &format!("{} {text}", it.name));
            Some(suspect.undone_by(undo).within(it.component).quoting(format!("{} ", it.name)).differs(support))
        }));
        for (health, error) in
            state.health.iter().filter(|it| matters(it.component)).filter_map(|it| Some((it, it.error.as_ref()?)))
        {
            // A kubelet is not healthy while its runtime is not.
            let support = ON_PATH + if health.component == Component::Runtime { 6 } else { 5 };
            all.push(suspect(&format!("the {} at {}", health.component, health.at), error).differs(support));
        }
        // Not every node runs a DNS server or a storage driver.
        let is_on_all = |it: &&Process| !matches!(it.component, Component::Dns | Component::Storage);
        let peer_s = view.peer.iter().flat_map(|peer| &peer.state.processes).filter(is_on_all);
        let is_gone = |its: &&Process| {
            state.is_whole("processes") && state.processes.iter().all(|it| it.component != its.component)
        };
        all.extend(peer_s.filter(is_gone).find(|its| matters(its.component)).map(|its| {
            let suspect = suspect(&its.name, &format!("{} is not running", its.name)).noting(view.of_peer("runs it"));
            suspect.quoting(format!("{} runs", its.name)).differs(ON_PATH + 8)
        }));
    }
    all
}

fn held_back(process: &Process) -> Option<(String, Option<String>, u8)> {
    let write = |value: &str, file: &str| Some(format!("echo {value} > {}", command([file])?));
    if process.is_stopped {
        return Some(("is stopped".to_owned(), Some(format!("kill -CONT {}", process.pid)), DECISIVE + 2));
    }
    if let Some(file) = &process.frozen_by {
        let undo = file
            .strip_suffix("self_freezing")
            .map_or_else(|| write("0", file), |it| write("THAWED", &format!("{it}state")));
        return Some((format!("is frozen by {file}"), undo, DECISIVE + 2));
    }
    let (share, file) = process.cpu.as_ref().filter(|(share, _)| *share < LEAST_CPU)?;
    let undo = write(if file.ends_with("max") { "max" } else { "-1" }, file);
    Some((format!("may use {share} of a core, by {file}"), undo, ON_PATH - 2))
}

fn limited(process: &Process) -> Option<(String, Option<String>, u8)> {
    let soft = |name: &str| process.limits.get(name)?.split(':').next()?.parse::<u64>().ok();
    let (name, most) = ["open files", "processes"]
        .into_iter()
        .find_map(|it| Some((it, soft(it).filter(|most| *most < LEAST_LIMIT)?)))?;
    Some((format!("may have only {most} {name}"), None, ON_PATH + 7))
}

fn depends_on(scene: &Scene, view: &View, component: Component) -> bool {
    let (probe, is_request) = (scene.flow.probe, matches!(scene.flow.sender, Some(Sender::Pod(_) | Sender::Node(_))));
    let is_target = scene.seen.target_node.as_deref() == Some(view.node.name);
    match component {
        Component::Dns => is_target && scene.seen.path == Path::DnsEndpoint,
        _ if !view.is_suspected => false,
        Component::Kubelet | Component::Runtime => !is_request,
        Component::Proxy => probe == Probe::ProxyReady || scene.is_through_a_service(),
        Component::CniAgent => {
            let needs_it = matches!(probe, Probe::CniReady | Probe::PodNetwork | Probe::Policy | Probe::Readiness);
            needs_it || scene.seen.failed_with(ErrorKind::Sandbox)
        }
        Component::Storage => probe == Probe::Storage,
    }
}
