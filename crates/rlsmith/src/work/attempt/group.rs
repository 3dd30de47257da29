use std::process::{Child, Command, Stdio};

/// Kills the trainer, and all that it started, however the trial ends.
pub(super) struct Group {
    pub trainer: Child,
    /// Does so if this process is killed outright: it waits for the end of an input that only this process holds.
    watcher: Option<Child>,
}

impl Group {
    pub fn spawn(command: &mut Command) -> std::io::Result<Self> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let (trainer, mut watcher) = (command.spawn()?, Command::new("sh"));
        watcher
            .args(["-c", "read -r nothing; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut watcher, trainer.id() as i32);
        Ok(Self { trainer, watcher: cfg!(unix).then(|| watcher.spawn().ok()).flatten() })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: sending a signal touches no memory, and the group is the one made for this trainer.
        unsafe {
            libc::killpg(self.trainer.id() as libc::pid_t, libc::SIGKILL)
        };
        for process in self.watcher.iter_mut().chain([&mut self.trainer]) {
            _ = process.kill();
            _ = process.wait();
        }
    }
}
