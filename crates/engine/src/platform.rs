//! All that differs between operating systems: process groups, signals, and how much memory there is.

use std::fs::File;
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus};
use std::sync::atomic::{AtomicUsize, Ordering};

use process_wrap::std::{ChildWrapper, CommandWrap};
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

/// These keep numerical libraries to one thread, since trials run side by side.
pub const THREAD_VARIABLES: [&str; 4] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"];

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// `work` on each item, on up to `threads` threads that may block.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let share = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(share)).collect();
        let joined =
            others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        share().into_iter().chain(joined).collect()
    });
    done.sort_by_key(|own| own.0);
    done.into_iter().map(|own| own.1).collect()
}

/// A child process and all that it starts. It does not get the terminal's Ctrl-C, and is killed when dropped.
pub struct ProcessGroup {
    leader: Box<dyn ChildWrapper>,
    guard: Option<Box<dyn ChildWrapper>>,
    is_killed: bool,
}

impl ProcessGroup {
    pub fn spawn(command: Command) -> std::io::Result<Self> {
        let mut command = CommandWrap::from(command);
        #[cfg(unix)]
        command.wrap(process_wrap::std::ProcessGroup::leader());
        Ok(Self { leader: command.spawn()?, guard: None, is_killed: false })
    }

    /// Has the group killed even if this process is killed outright. A shell in the group does that, once an input
    /// that only this process holds has ended.
    pub fn end_with_this_process(&mut self) {
        #[cfg(unix)]
        {
            use std::process::Stdio;
            let mut shell = Command::new("sh");
            shell.args(["-c", "read -r nothing; kill -s KILL 0"]);
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
            let group = process_wrap::std::ProcessGroup::attach_to(self.leader.id());
            self.guard = CommandWrap::from(shell).wrap(group).spawn().ok();
        }
    }

    pub(crate) fn id(&self) -> u32 {
        self.leader.id()
    }

    pub fn take_stdin(&mut self) -> Option<ChildStdin> {
        self.leader.stdin().take()
    }

    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.leader.stdout().take()
    }

    /// The leader's, once it has exited. Waiting on the whole group instead loses that while the guard is alive.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.leader.inner_mut().try_wait().ok()?
    }

    /// Asks a leader that handles SIGUSR2 to drop what it is doing. Says whether it could be asked.
    pub fn interrupt(&mut self) -> bool {
        #[cfg(unix)]
        if self.exit_status().is_none() {
            let leader = nix::unistd::Pid::from_raw(self.leader.id() as i32);
            return nix::sys::signal::kill(leader, nix::sys::signal::SIGUSR2).is_ok();
        }
        false
    }

    /// Kills what is left of it, and returns the leader's status.
    pub fn kill(&mut self) -> Option<ExitStatus> {
        // Only once, since the group's number may be another's afterwards.
        if !std::mem::replace(&mut self.is_killed, true) {
            _ = self.leader.start_kill();
        }
        if let Some(mut guard) = self.guard.take() {
            _ = guard.inner_mut().kill();
        }
        // The leader may have left its group.
        _ = self.leader.inner_mut().start_kill();
        self.leader.inner_mut().wait().ok()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Moves a parent's pipes out of the way, so that nothing that a simulator reads or prints can disturb them.
#[cfg(unix)]
pub fn take_standard_streams() -> std::io::Result<(File, File)> {
    use std::os::fd::AsFd;
    let orders = std::io::stdin().as_fd().try_clone_to_owned()?;
    let replies = std::io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    nix::unistd::dup2_stdout(std::io::stderr())?;
    Ok((orders.into(), replies.into()))
}

/// Ends this process, which must lead a [`ProcessGroup`], and all that it started.
pub(crate) fn kill_own_group() -> ! {
    #[cfg(unix)]
    let _ = nix::sys::signal::killpg(nix::unistd::getpid(), nix::sys::signal::SIGKILL);
    std::process::exit(1)
}

/// Has this process's interpreter print where it is stuck. The Python worker registers a handler for the signal.
pub(crate) fn request_own_stack() {
    #[cfg(unix)]
    let _ = nix::sys::signal::kill(nix::unistd::getpid(), nix::sys::signal::SIGUSR1);
}

/// The least of the machine's memory, its container's, and this process's limit.
pub fn total_bytes() -> u64 {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram())).ok();
    let container = system.as_ref().and_then(System::cgroup_limits).map(|limits| limits.total_memory);
    let limits = [system.as_ref().map(System::total_memory), container, address_space()];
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

#[cfg(all(test, unix))]
mod tests {
    use std::io::Read;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_guarded_leader_gives_its_status_and_what_it_left_running_is_killed() {
        let mut command = Command::new("sh");
        command.args(["-c", "read -r nothing; sleep 600 & exit 3"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut group = ProcessGroup::spawn(command).unwrap();
        group.end_with_this_process();
        let mut output = group.take_stdout().unwrap();
        assert!(group.guard.is_some() && group.exit_status().is_none());
        drop(group.take_stdin());
        while group.exit_status().is_none() {
            std::thread::yield_now();
        }
        assert_eq!(group.kill().unwrap().code(), Some(3));
        // The output ends only once the sleeper, which holds it open, is gone.
        assert_eq!(output.read_to_end(&mut Vec::new()).unwrap(), 0);
    }
}
