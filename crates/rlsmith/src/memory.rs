//! How much memory there is, and how much this process holds.

use rlsmith_env::Spaces;
use rlsmith_learn::Config;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// The least of the machine's memory, its container's, and this process's limit.
pub(crate) fn total_bytes() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok();
    let container = system.as_ref().and_then(System::cgroup_limits).map(|limits| limits.total_memory);
    let limits = [system.as_ref().map(System::total_memory), container, address_space()];
    limits.into_iter().flatten().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}

#[cfg(unix)]
fn address_space() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    (unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) } == 0).then_some(limit.rlim_cur)
}

#[cfg(not(unix))]
fn address_space() -> Option<u64> {
    None
}

/// Refuses a training that would outgrow `available` bytes.
pub(crate) fn check_fit(config: &Config, spaces: &Spaces, steps: u64, available: u64) -> Result<(), String> {
    let needed = rlsmith_learn::memory_bytes(config, spaces, steps);
    if needed <= 0.8 * available as f64 {
        return Ok(());
    }
    let culprits = if config.values().contains_key("buffer_size") { "buffer_size" } else { "n_steps, n_envs" };
    Err(format!(
        "these settings need {:.1} GB of memory, and each job has {:.1} GB; lower {culprits}, batch_size or net_arch",
        needed / 1e9,
        0.8 * available as f64 / 1e9
    ))
}

pub(crate) fn resident_bytes() -> u64 {
    let (Ok(pid), Ok(mut system)) = (sysinfo::get_current_pid(), System::new()) else { return 0 };
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks().with_memory(),
    );
    system.process(pid).map_or(0, sysinfo::Process::memory)
}

/// 0 where the system does not list them.
pub(crate) fn open_files() -> usize {
    std::fs::read_dir("/dev/fd").map_or(0, Iterator::count)
}
