//! How many cores, GPUs and bytes there are, and how much of them a process uses.

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Those of NVIDIA's that this process may use.
pub fn gpus() -> usize {
    if let Ok(visible) = std::env::var("CUDA_VISIBLE_DEVICES") {
        return visible.split(',').take_while(|name| !name.trim().is_empty() && !name.trim().starts_with('-')).count();
    }
    let listed = std::process::Command::new("nvidia-smi").arg("--list-gpus").output();
    listed.map_or(0, |own| String::from_utf8_lossy(&own.stdout).lines().filter(|line| line.starts_with("GPU ")).count())
}

/// The least of the machine's memory, its container's, its job's, and this process's limit.
pub fn total_bytes() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok();
    let container = system.as_ref().and_then(System::cgroup_limits).map(|limits| limits.total_memory);
    // A batch system puts each job in a control group of its own, far below the root.
    let job = of_process(std::process::id(), |own| Some(own.cgroup_limits()?.total_memory));
    let limits = [system.as_ref().map(System::total_memory), container, job, address_space()];
    limits.into_iter().flatten().filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX)
}

#[cfg(unix)]
fn address_space() -> Option<u64> {
    use nix::sys::resource::{Resource, getrlimit};
    getrlimit(Resource::RLIMIT_AS).ok().map(|(soft, _)| soft)
}

#[cfg(not(unix))]
fn address_space() -> Option<u64> {
    None
}

/// The processor time of this process, and of those of its children that have ended.
pub fn busy_secs() -> Option<f64> {
    #[cfg(unix)]
    {
        use nix::sys::resource::{UsageWho, getrusage};
        use nix::sys::time::TimeValLike;
        let secs =
            |who| getrusage(who).ok().map(|own| (own.user_time() + own.system_time()).num_microseconds() as f64 / 1e6);
        Some(secs(UsageWho::RUSAGE_SELF)? + secs(UsageWho::RUSAGE_CHILDREN)?)
    }
    #[cfg(not(unix))]
    None
}

fn of_process<T>(pid: u32, read: impl FnOnce(&sysinfo::Process) -> Option<T>) -> Option<T> {
    let (pid, mut system) = (Pid::from_u32(pid), System::new().ok()?);
    let wanted = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    read(system.process(pid)?)
}

#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub bytes: u64,
    /// 0 where the system does not list them.
    pub files: usize,
}

/// None if the process is gone.
pub(crate) fn usage(pid: u32) -> Option<Usage> {
    of_process(pid, |own| Some(Usage { bytes: own.memory(), files: own.open_files().unwrap_or(0) }))
}
