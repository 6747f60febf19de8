//! The node's own mounts, and whether they have room.

use std::fs;

use nix::sys::statvfs::statvfs;
use nodeproof_node::Mount;

use super::listing::Listing;

/// Only these are asked for their room, since one on the network may never answer.
const LOCAL: [&str; 10] = ["tmpfs", "ramfs", "overlay", "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs"];
/// What is mounted beneath these is the kernel's, or a pod's.
const NOT_ITS_OWN: [&str; 9] = [
    "/proc/",
    "/sys/",
    "/dev/",
    "/run/netns/",
    "/run/containerd/io.",
    "/run/calico/",
    "/run/credentials/",
    "/var/lib/kubelet/pods/",
    "/var/lib/containers/storage/overlay",
];

/// Of mounts on one path, the last is the one in force.
pub fn mounts() -> Listing<Mount> {
    Listing::of(|listing| {
        for line in String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).lines() {
            let is_its_own = |it: &Mount| NOT_ITS_OWN.iter().all(|start| !it.path.starts_with(start));
            listing.add(mount(line).ok_or(()).map(|it| Some(it).filter(is_its_own).map(measured)));
        }
        Ok(())
    })
}

pub fn mount(line: &str) -> Option<Mount> {
    let (own, of_file_system) = line.split_once(" - ")?;
    let (mut own, mut of_file_system) = (own.split(' '), of_file_system.split(' '));
    let (path, kind) = (own.nth(4)?.replace("\\040", " "), of_file_system.next()?.to_owned());
    let options = Vec::from_iter(own.next().into_iter().chain(of_file_system.nth(1)).flat_map(|it| it.split(',')));
    let [is_read_only, is_no_exec] = ["ro", "noexec"].map(|option| options.contains(&option));
    Some(Mount { path, kind, is_read_only, is_no_exec, ..Mount::default() })
}

fn measured(mount: Mount) -> Mount {
    match LOCAL.contains(&mount.kind.as_str()).then(|| statvfs(mount.path.as_str())) {
        Some(Ok(room)) if !mount.is_read_only => Mount {
            is_full: room.blocks() > 0 && room.blocks_available() < 2,
            is_out_of_inodes: room.files() > 0 && room.files_available() < 2,
            ..mount
        },
        _ => mount,
    }
}
