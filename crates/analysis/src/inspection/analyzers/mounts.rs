//! A file system that is full, read-only or noexec, where the error is one that this gives.

use nodeproof_node::Mount;

use crate::inspection::scene::*;

/// Where the kubelet, the runtime, the CNI and local volumes keep things.
const USED: [&str; 5] = ["/var", "/run", "/opt", "/etc/cni", "/mnt"];

pub(super) fn analyze(scene: &Scene) -> Vec<Suspect> {
    let fits = |it: &Mount| {
        (it.is_full || it.is_out_of_inodes) && scene.says(&["no space", "disk-pressure", "diskpressure"])
            || it.is_read_only && scene.says(&["read-only"])
            || it.is_no_exec && scene.says(&["permission denied"])
    };
    let mut all = Vec::new();
    for view in scene.suspected() {
        for mount in view.node.state.mounts.iter().filter(|it| fits(it)) {
            let its = view.peer.and_then(|peer| peer.state.mounts.iter().rfind(|its| its.path == mount.path));
            let peer = view.on_peer("mounts", |_| its.is_some_and(fits));
            let is_named = mount.path.len() > 1 && scene.message().contains(&mount.path);
            let is_used = mount.path == "/" || USED.iter().any(|start| mount.path.starts_with(start));
            let undo = match (peer, its) {
                (Peer::Lacks, None) => command(["umount", "-l", &mount.path]),
                (Peer::Lacks, Some(_)) if mount.is_read_only => command(["mount", "-o", "remount,rw", &mount.path]),
                _ => None,
            };
            let suspect =
                Suspect::new(Mechanism::SettingDiffers, &Part::Mount.to_string(), view.node.name, &mount.path, mount)
                    .noting(view.compared(peer, "mount"))
                    .undone_by(undo)
                    .within(Part::Mount);
            all.extend(
                (peer != Peer::Has && (is_named || is_used))
                    .then(|| suspect.differs(if is_named { DECISIVE + 5 } else { ON_PATH })),
            );
        }
    }
    all
}
