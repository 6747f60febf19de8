//! A CNI plugin that the runtime calls, and that is missing or is not the peer's.

use nodeproof_node::Role;

use super::topics::calls_cni;
use crate::inspection::scene::*;

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let matters = calls_cni(scene) || matches!(scene.seen.path, Path::HostPort | Path::PodStop | Path::PodStart);
    let mut all = Vec::new();
    for view in scene.suspected().filter(|_| matters) {
        let (state, config) = (view.node.state, view.node.state.files.iter().find(|file| file.role == Role::Cni));
        for pair in view.differences().iter().filter(|pair| pair.part == Part::CniPlugin) {
            let (path, name) = (&pair.key, pair.key.rsplit('/').next().unwrap_or_default());
            let its = view.peer.and_then(|peer| peer.state.plugins.iter().find(|it| it.path == *path));
            let own = state.plugins.iter().find(|it| it.path == *path);
            let is_called = name == "loopback" || config.is_some_and(|file| file.text.contains(&format!("\"{name}\"")));
            let is_named = scene.message().contains(&format!("\"{name}\"")) || scene.message().contains(path);
            // Another size alone may be another version.
            let is_another_kind = own.zip(its).is_none_or(|(own, its)| {
                (own.is_script, own.is_executable) != (its.is_script, its.is_executable) || own.bytes < its.bytes / 4
            });
            let support = match (is_named, is_another_kind) {
                (true, true) => DECISIVE + 4,
                (false, true) if scene.seen.path != Path::HostPort || name == "portmap" => RELEVANT + 2,
                (true, false) => LOCATES + 2,
                _ => continue,
            };
            let text = own.map_or(format!("{name} is missing"), |own| format!("{name} is {own}"));
            let only_its_mode = own.zip(its).is_some_and(|(own, its)| own.bytes == its.bytes && its.is_executable);
            let suspect = Suspect::new(Mechanism::SettingDiffers, &pair.part.to_string(), view.node.name, path, text)
                .noting(view.of_peer(its.map_or("has none".to_owned(), |its| format!("has {its}"))))
                .undone_by(command(["chmod", "+x", path]).filter(|_| only_its_mode));
            all.extend(is_called.then(|| suspect.quoting(format!("{path}: ")).differs(support)));
        }
    }
    all
}
