//! Notices memory and files that a simulator never gives back, in the worker or in its instances' processes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, PoisonError};

use crate::platform::{self, Usage};

/// Growth that the job cannot account for, beyond which a worker is replaced.
const LEAKED_BYTES: u64 = 500 << 20;
const LEAKED_FILES: usize = 400;

static INSTANCES: Mutex<VecDeque<u32>> = Mutex::new(VecDeque::new());

/// Counts what this process leaks as the worker's, for as long as it lives.
pub fn watch_for_leaks(pid: u32) {
    INSTANCES.lock().unwrap_or_else(PoisonError::into_inner).push_back(pid);
}

/// The first and the latest use of each process.
#[derive(Default)]
pub(super) struct Leaks(BTreeMap<u32, (Usage, Usage)>);

impl Leaks {
    /// Looks at the worker and at one instance, in turn, so that the cost does not grow with their number.
    pub fn are_found(&mut self, expected_bytes: u64) -> bool {
        let worker = std::process::id();
        self.look_at(worker);
        let next = INSTANCES.lock().unwrap_or_else(PoisonError::into_inner).pop_front();
        if let Some(pid) = next.filter(|&pid| self.look_at(pid)) {
            watch_for_leaks(pid);
        }
        let allowed = self.0.get(&worker).map_or(0, |(first, _)| first.bytes).max(LEAKED_BYTES) + expected_bytes;
        let bytes: u64 = self.0.values().map(|(first, last)| last.bytes.saturating_sub(first.bytes)).sum();
        let files: usize = self.0.values().map(|(first, last)| last.files.saturating_sub(first.files)).sum();
        bytes > allowed || files > LEAKED_FILES
    }

    /// False if the process is gone.
    fn look_at(&mut self, pid: u32) -> bool {
        let Some(usage) = platform::usage(pid) else {
            self.0.remove(&pid);
            return false;
        };
        self.0.entry(pid).or_insert((usage, usage)).1 = usage;
        true
    }
}
