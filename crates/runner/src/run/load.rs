//! Notices when this machine has so much more to run than it has cores that slowness says nothing about a node.

use std::{
    collections::VecDeque,
    fs,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::Duration,
};

/// Runnable tasks for each core.
const STARVED: usize = 10;
const PACE: Duration = Duration::from_millis(250);
/// Ten seconds of looks. The kernel's own averages lag by a minute.
const WINDOW: usize = 40;

#[derive(Default)]
struct Looks(VecDeque<usize>);

impl Looks {
    fn add(&mut self, runnable: usize) {
        self.0.push_back(runnable);
        self.0.drain(..self.0.len().saturating_sub(WINDOW));
    }

    /// The load that nine looks in ten have reached. A round's own work peaks as high, and dips in between.
    fn floor(&self) -> Option<usize> {
        let mut sorted = Vec::from(self.0.clone());
        sorted.sort_unstable();
        // A run with short deadlines may be over before the window is full.
        sorted.get(sorted.len() / 10).copied().filter(|_| sorted.len() >= WINDOW / 5)
    }
}

/// It watches until its last clone is dropped, and sees nothing where there is no `/proc`.
#[derive(Clone)]
pub(crate) struct Load {
    looks: Arc<Mutex<Looks>>,
    cores: usize,
}

impl Load {
    pub fn watch() -> Load {
        // The whole machine's, as the count of tasks is, whatever share of it this process may use.
        let listed = fs::read_to_string("/proc/stat").unwrap_or_default();
        let cores = listed.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count().max(1);
        let load = Load { looks: Arc::default(), cores };
        let looks = Arc::downgrade(&load.looks);
        // Without a thread it sees nothing either.
        let _ = thread::Builder::new().spawn(move || {
            while let Some((looks, runnable)) = looks.upgrade().zip(runnable()) {
                looks.lock().unwrap_or_else(PoisonError::into_inner).add(runnable);
                thread::sleep(PACE);
            }
        });
        load
    }

    /// What to tell the user, if the machine has been starved for the last ten seconds.
    pub fn starvation(&self) -> Option<String> {
        let floor = self.looks.lock().unwrap_or_else(PoisonError::into_inner).floor();
        let runnable = floor.filter(|floor| *floor >= STARVED * self.cores)?;
        Some(format!(
            "this host is starved, with {runnable} tasks waiting for {}, so no worker is blamed; \
             free it, or allow more time with --deadline NAME=TIME",
            nodeproof_model::text::count(self.cores, "core")
        ))
    }
}

fn runnable() -> Option<usize> {
    fs::read_to_string("/proc/loadavg").ok()?.split([' ', '/']).nth(3)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floor(loads: impl IntoIterator<Item = usize>) -> Option<usize> {
        let mut looks = Looks::default();
        loads.into_iter().for_each(|load| looks.add(load));
        looks.floor()
    }

    #[test]
    fn only_a_load_that_lasts_until_now_counts() {
        assert_eq!([floor([70; 3]), floor([70; 9])], [None, Some(70)]);
        assert_eq!(floor([40, 30, 50, 6].repeat(20)), Some(6));
        assert_eq!(floor([70; 100].into_iter().chain([2; 8])), Some(2));
        assert!(!cfg!(target_os = "linux") || runnable() >= Some(1));
    }
}
