//! A setting, a sysctl or a limit that differs from the peer's, where the error names it or it bears on what failed.

use nodeproof_node::Role;

use super::topics::bears_on;
use crate::inspection::{
    differences::Pair,
    entries::{FILE_IN_USE, sysctl_name},
    scene::*,
    settings::{Setting, restart},
};

const PARTS: [Part; 6] =
    [Part::CgroupLimit, Part::Sysctl, Part::CniConfig, Part::KubeletSetting, Part::RuntimeSetting, Part::Resolver];
/// A limit on processes or open files from which no probe fails.
const ROOMY: u64 = 4096;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let mut all = Vec::new();
    for view in scene.suspected() {
        let differences = view.differences().iter().filter(|pair| PARTS.contains(&pair.part));
        // All that the one file has and the other lacks would differ too.
        let other_file = differences.clone().any(|pair| pair.key == FILE_IN_USE);
        let own = differences.filter(|pair| pair.part != Part::CniConfig || !other_file || pair.key == FILE_IN_USE);
        all.extend(own.filter_map(|pair| Some(suspect(view, pair)?.differs(support(scene, pair)?))));
    }
    all
}

fn support(scene: &Scene, pair: &Pair) -> Option<u8> {
    let own = pair.own.as_ref().and_then(|entry| entry.setting.as_ref());
    // A value may be a list, or a URL of which an error has only the address.
    let is_in_error = |part: &str| {
        let is_new = pair.peer_s.as_ref().is_none_or(|its| !its.shown.contains(part));
        part.len() > 5 && part.contains(['/', '.', '-']) && is_new && scene.message().contains(part)
    };
    let is_named = |it: &Setting| match it.role {
        Role::Hosts => it.name.len() > 5 && scene.message().contains(&format!("{}:", it.name)),
        _ => {
            it.value.split([' ', '"', '=', ',']).map(|part| part.rsplit("://").next().unwrap_or(part)).any(is_in_error)
        }
    };
    let value = own.map(|it| it.value.as_str()).or_else(|| Some(pair.own.as_ref()?.shown.rsplit_once(" = ")?.1));
    let is_roomy = |it: &str| it.split(':').all(|part| part.parse().ok().is_none_or(|it: u64| it >= ROOMY));
    let is_of_a_limit = matches!(scene.seen.path, Path::Threads | Path::OpenFiles);
    match bears_on(scene, pair.part, &pair.key) {
        _ if own.is_some_and(is_named) => Some(DECISIVE + 3),
        true if is_of_a_limit && value.is_none_or(is_roomy) => None,
        true => Some(RELEVANT),
        false => None,
    }
}

fn suspect(view: &View, Pair { part, key, own, peer_s }: &Pair) -> Option<Suspect> {
    let new = |place: &str, text: &str| {
        Suspect::new(Mechanism::SettingDiffers, &part.to_string(), view.node.name, place, text)
    };
    let quote = &own.as_ref().or(peer_s.as_ref())?.shown;
    let [setting, its] = [own, peer_s].map(|entry| entry.as_ref().and_then(|entry| entry.setting.as_ref()));
    let is_only_here = |path: &str| view.peer.is_some_and(|peer| peer.state.file(path).is_none());
    let set_aside = |path: &str, role| Some(command(["mv", path, &format!("{path}.off")])? + restart(role, path));
    let suspect = match (setting, its) {
        _ if *part == Part::Sysctl => {
            let (name, value) = (sysctl_name(key), view.peer?.state.sysctls.get(key)?);
            let undo = command(["sysctl", "-w", &format!("{name}={value}")]);
            let note = view.of_peer(format!("has {}", if value.is_empty() { "it empty" } else { value }));
            new(&name, quote).noting(note).undone_by(undo)
        }
        _ if *part == Part::CgroupLimit => {
            let value = view.peer?.state.cgroups.get(key)?;
            let undo = command([value]).zip(command([key])).map(|(value, file)| format!("echo {value} > {file}"));
            new(key, quote).noting(view.of_peer(format!("has {value}"))).undone_by(undo)
        }
        _ if key == FILE_IN_USE => {
            let next_is_right = |its: &str| {
                view.node.state.files.iter().filter(|it| it.role == Role::Cni).nth(1).is_some_and(|it| it.path == its)
            };
            let undo = own.as_ref().zip(peer_s.as_ref()).filter(|(_, its)| next_is_right(&its.value));
            let (place, text) =
                own.as_ref().map_or(("the CNI's directory", "it has no configuration"), |it| (&it.value, &it.shown));
            new(place, text)
                .noting(peer_s.as_ref().and_then(|its| view.of_peer(format!("uses {}", its.value))))
                .undone_by(undo.and_then(|(own, _)| set_aside(&own.value, Role::Cni)))
        }
        (Some(setting), _) => {
            // A value that is the peer's own, such as its pod range, is not the right one here.
            let is_portable = its.is_none_or(|its| peer_s.as_ref().is_some_and(|entry| entry.value == its.value));
            let undo = match is_only_here(&setting.file) {
                true => set_aside(&setting.file, setting.role),
                false => setting.change(its.map(|its| its.value.as_str())).filter(|_| is_portable),
            };
            let note = view.of_peer(its.map_or("does not set it".to_owned(), |its| format!("has {}", its.value)));
            let sign = if matches!(setting.role, Role::Kubelet | Role::Cni | Role::CniCredentials | Role::Hosts) {
                ": "
            } else {
                "="
            };
            new(&setting.place(), &format!("{key}{sign}{}", setting.value))
                .noting(note)
                .undone_by(undo)
                .within(&setting.file)
        }
        (None, its) => {
            new(&its?.file, &format!("{key} is not set")).noting(view.of_peer(format!("has {}", its?.value)))
        }
    };
    Some(suspect.quoting(quote))
}
