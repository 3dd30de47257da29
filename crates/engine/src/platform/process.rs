//! Process groups, signals and the standard streams.

use std::fs::File;
use std::process::{ChildStdin, ChildStdout, Command, ExitStatus};

use process_wrap::std::{ChildWrapper, CommandWrap};

/// A child process and all that it starts. It does not get the terminal's Ctrl-C, and is killed when dropped.
pub struct ProcessGroup {
    leader: Box<dyn ChildWrapper>,
    guard: Option<Box<dyn ChildWrapper>>,
    /// Windows kills its processes when it is closed, as it is when this process ends in any way.
    #[cfg(windows)]
    job: Option<win32job::Job>,
    is_killed: bool,
}

impl ProcessGroup {
    #[cfg(unix)]
    pub fn spawn(command: Command) -> std::io::Result<Self> {
        let leader = CommandWrap::from(command).wrap(process_wrap::std::ProcessGroup::leader()).spawn()?;
        Ok(Self { leader, guard: None, is_killed: false })
    }

    #[cfg(windows)]
    pub fn spawn(mut command: Command) -> std::io::Result<Self> {
        use std::os::windows::io::AsRawHandle;
        use std::os::windows::process::CommandExt;
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        let job = win32job::Job::create_with_limit_info(win32job::ExtendedLimitInfo::new().limit_kill_on_job_close())?;
        command.creation_flags(CREATE_NEW_PROCESS_GROUP);
        let leader = CommandWrap::from(command).spawn()?;
        // One that has ended already cannot join, and need not.
        _ = leader.process_handle().map(|handle| job.assign_process(handle.as_raw_handle() as isize));
        Ok(Self { leader, guard: None, job: Some(job), is_killed: false })
    }

    /// Has the group killed even if this process is killed outright. On Unix a shell in the group does that, once an input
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
        #[cfg(windows)]
        drop(self.job.take());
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

/// The C library's descriptors are moved, which moves the system's handles too.
#[cfg(windows)]
pub fn take_standard_streams() -> std::io::Result<(File, File)> {
    use std::os::windows::io::AsHandle;
    let orders = std::io::stdin().as_handle().try_clone_to_owned()?;
    let replies = std::io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: the name is a C string, and nothing owns the standard descriptors.
    match unsafe { libc::dup2(libc::open(c"NUL".as_ptr(), libc::O_RDONLY), 0).min(libc::dup2(2, 1)) } {
        0.. => Ok((orders.into(), replies.into())),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// Ends this process, which must lead a [`ProcessGroup`], and all that it started. On Windows the job does that.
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
