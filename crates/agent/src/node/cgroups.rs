//! The limits that all of a node's pods share: those of the kubelet's cgroups for pods, and of what is above them.

use std::{collections::BTreeMap, fs, path::PathBuf};

const ROOTS: [&str; 4] = ["/sys/fs/cgroup", "/sys/fs/cgroup/pids", "/sys/fs/cgroup/cpu", "/sys/fs/cgroup/memory"];
const LIMITS: [&str; 6] =
    ["pids.max", "cpu.max", "cpu.cfs_quota_us", "memory.max", "memory.high", "memory.limit_in_bytes"];
/// From a root to the cgroup of a QoS class.
const DEPTH: usize = 3;

/// By the path of each control file.
pub fn limits() -> BTreeMap<String, String> {
    // The name of one pod's cgroup has its UID.
    let is_shared = |name: &str| {
        (name.starts_with("kube") || ["burstable", "besteffort"].contains(&name))
            && !name.contains("-pod")
            && !name.ends_with(".service")
    };
    let (mut level, mut all) = (Vec::from(ROOTS.map(PathBuf::from)), BTreeMap::new());
    for _ in 0..DEPTH {
        let entries = level.iter().flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten());
        level = entries.filter(|it| it.file_name().to_str().is_some_and(is_shared)).map(|it| it.path()).collect();
        let files = level.iter().flat_map(|directory| LIMITS.map(|name| directory.join(name)));
        all.extend(
            files.filter_map(|path| {
                Some((path.to_str()?.to_owned(), fs::read_to_string(&path).ok()?.trim().to_owned()))
            }),
        );
    }
    all
}
