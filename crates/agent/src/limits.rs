//! The limits that this container really has.

use std::{
    env, fs,
    sync::{Arc, LazyLock, RwLock},
    thread,
};

use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
use nodeproof_agent::MEMORY_VARIABLE;
use nodeproof_names::{ErrorKind, ProbeError};
use tokio::sync::oneshot;

/// Of cgroup v2, and of v1.
const MEMORY_FILES: [&str; 2] = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"];
/// The kernel rounds a limit to its pages, which are no larger than this.
const PAGE: u64 = 64 << 10;

/// The soft and the hard limit that the process was started with.
static OPEN_FILES: LazyLock<nix::Result<(u64, u64)>> = LazyLock::new(|| getrlimit(RLIMIT_NOFILE));

/// Raises the soft limit to the hard one, as Go, the JVM and Envoy do. A sample on a lossy path keeps many sockets.
pub fn take_all_open_files() {
    let _ = OPEN_FILES.and_then(|(_, hard)| setrlimit(RLIMIT_NOFILE, hard, hard));
}

pub fn open_files(least_soft: u64, least_hard: u64) -> Result<String, ProbeError> {
    let (soft, hard) = OPEN_FILES.map_err(|error| ErrorKind::Io.error(error))?;
    let given = format!("a container may open {soft} files, and raise that to {hard}");
    match soft >= least_soft && hard >= least_hard {
        true => Ok(given),
        false => Err(ErrorKind::Limit.error(format!("{given}; the least is {least_soft} and {least_hard}"))),
    }
}

/// A pod's limit is on a cgroup that its containers cannot see, so it has to be met.
pub async fn threads(least: u32) -> Result<String, ProbeError> {
    let (sender, counted) = oneshot::channel();
    let count = move || {
        let gate = Arc::new(RwLock::new(()));
        let (closed, wait) = (gate.write(), |gate: Arc<RwLock<()>>| move || drop(gate.read()));
        let start = |_| thread::Builder::new().stack_size(32 << 10).spawn(wait(gate.clone())).ok();
        let waiting: Vec<_> = (1..least).map_while(start).collect();
        drop(closed);
        sender.send(1 + waiting.into_iter().filter_map(|thread| thread.join().ok()).count() as u32)
    };
    // If not even this one starts, the sender is dropped.
    let _ = thread::Builder::new().spawn(count);
    match counted.await.unwrap_or(0) {
        started if started >= least => Ok(format!("started {least} threads")),
        started => Err(ErrorKind::Limit
            .error(format!("the pod's limit on processes stopped it at {started} new threads; the least is {least}"))),
    }
}

pub fn memory() -> Result<String, ProbeError> {
    let asked = env::var(MEMORY_VARIABLE).ok().and_then(|bytes| bytes.parse().ok());
    let set = MEMORY_FILES.iter().find_map(|file| fs::read_to_string(file).ok());
    let (asked, set) =
        asked.zip(set).ok_or_else(|| ErrorKind::NotFound.error("the container sees no memory cgroup"))?;
    compare(asked, set.trim())
}

fn compare(asked: u64, set: &str) -> Result<String, ProbeError> {
    match set.parse::<u64>() {
        Ok(set) if set.abs_diff(asked) < PAGE => Ok(format!("its cgroup has the {asked} bytes that it asked for")),
        _ => Err(ErrorKind::Limit.error(format!("it asked for {asked} bytes, and its cgroup's limit is {set}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn limits_are_met_or_named() {
        assert_eq!(threads(20).await.unwrap(), "started 20 threads");
        assert!(open_files(3, 3).is_ok() && open_files(u64::MAX, 3).is_err() && open_files(3, u64::MAX).is_err());
        let kinds = ["134217728", "max", "67108864"].map(|set| compare(134_217_730, set).is_ok());
        assert_eq!(kinds, [true, false, false]);
    }
}
