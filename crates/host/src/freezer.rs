//! On cgroup v1 a frozen process cannot die, and so keeps its container or its engine from ending.
//!
//! runc freezes each container that it starts, for a moment. If a node is killed just then, no one is left to thaw it.

use std::{fs, path::Path, time::Duration};

const ROOT: &str = "/sys/fs/cgroup/freezer";
const SIGKILL: u64 = 1 << 8;

/// While `work` is slow, thaws those cgroups under `groups` that hold a killed process. That takes root on the engine's machine.
pub async fn thawing<T>(groups: impl Future<Output = Vec<String>>, work: impl Future<Output = T>) -> T {
    let pause = || tokio::time::sleep(Duration::from_secs(2));
    let thaw = async {
        pause().await;
        let groups = groups.await;
        loop {
            groups.iter().for_each(|group| thaw_killed(&Path::new(ROOT).join(group)));
            pause().await;
        }
    };
    tokio::select! {
        outcome = work => outcome,
        never = thaw => never,
    }
}

fn thaw_killed(group: &Path) {
    let read = |name| fs::read_to_string(group.join(name)).unwrap_or_default();
    let is_killed = |pid| fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| awaits_kill(&status));
    if read("freezer.self_freezing").trim() == "1" && read("cgroup.procs").lines().any(is_killed) {
        let _ = fs::write(group.join("freezer.state"), "THAWED");
    }
    let inner = fs::read_dir(group).into_iter().flatten().flatten();
    inner
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .for_each(|entry| thaw_killed(&entry.path()));
}

fn awaits_kill(status: &str) -> bool {
    let masks = status.lines().filter_map(|line| line.strip_prefix("SigPnd:").or(line.strip_prefix("ShdPnd:")));
    masks.filter_map(|mask| u64::from_str_radix(mask.trim(), 16).ok()).any(|mask| mask & SIGKILL != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_is_only_paused_stays_so() {
        assert!(awaits_kill("SigPnd:\t0000000000000000\nShdPnd:\t0000000000000100\n"));
        assert!(!awaits_kill("SigPnd:\t0000000000004000\nSigBlk:\t0000000000000100\n"));
    }
}
