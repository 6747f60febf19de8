//! Notices when this machine has so much more to run than it has cores that slowness says nothing about a node.

use std::{
    collections::VecDeque,
    fs,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// Runnable tasks for each core. A cluster that is starting on two cores stays under half of it.
const STARVED: usize = 10;
const PACE: Duration = Duration::from_millis(250);
/// Ten seconds of looks, whose median counts. The kernel's own averages lag by a minute.
const WINDOW: usize = 40;
/// A wait that starvation has spoiled may go on for so long before it is judged.
const LATELY: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Looks {
    last: VecDeque<usize>,
    /// When it was last starved, and the load then.
    starved: Option<(Instant, usize)>,
}

impl Looks {
    fn add(&mut self, runnable: usize, cores: usize) {
        self.last.push_back(runnable);
        self.last.drain(..self.last.len().saturating_sub(WINDOW));
        self.starved = self.now(WINDOW, cores).or(self.starved);
    }

    fn now(&self, least_looks: usize, cores: usize) -> Option<(Instant, usize)> {
        let mut sorted = Vec::from(self.last.clone());
        sorted.sort_unstable();
        let median = sorted.get(sorted.len() / 2).filter(|it| sorted.len() >= least_looks && **it >= STARVED * cores);
        median.map(|median| (Instant::now(), *median))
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
                looks.lock().unwrap_or_else(PoisonError::into_inner).add(runnable, cores);
                thread::sleep(PACE);
            }
        });
        load
    }

    /// What to tell the user, if the machine has been starved lately.
    pub fn starvation(&self) -> Option<String> {
        let looks = self.looks.lock().unwrap_or_else(PoisonError::into_inner);
        // A run with short deadlines may be over before the window is full.
        let starved = looks.now(WINDOW / 5, self.cores).or(looks.starved);
        let (_, runnable) = starved.filter(|(when, _)| when.elapsed() < LATELY)?;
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

    fn starved_by(loads: impl Iterator<Item = usize>) -> Option<usize> {
        let mut looks = Looks::default();
        loads.for_each(|load| looks.add(load, 2));
        looks.starved.map(|(_, load)| load)
    }

    #[test]
    fn a_burst_or_two_busy_cores_are_no_starvation() {
        assert_eq!(starved_by([70; 15].into_iter().chain([2; 100])), None);
        assert_eq!(starved_by([8; 200].into_iter()), None);
        assert_eq!(starved_by([2; 100].into_iter().chain([70; 25]).chain([2; 5])), Some(70));
        assert!(!cfg!(target_os = "linux") || runnable() >= Some(1));
    }
}
