//! The sandbox on Linux: new namespaces of every kind, with only the system's programs and a scratch folder in them.

use std::path::Path;
use std::process::Command;

use super::{Program, Sandbox};
use crate::platform::THREAD_VARIABLES;

/// Not all of /usr, since containers keep the user's project in /usr/src or /usr/local/src.
const SYSTEM: &str = "/bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/include \
    /usr/share /usr/local/bin /usr/local/lib /usr/local/include /usr/local/share /etc/alternatives /etc/ld.so.cache";
/// It is also the working folder and the home, so that one limit covers all that is written.
const SCRATCH: &str = "/tmp";
/// If memory runs out before it is next counted, the kernel then kills this program and no other.
const STARTER: &str = "echo 1000 > /proc/self/oom_score_adj; exec sh -c \"$0\"";

/// `folder` holds the program's files.
pub(super) fn command(sandbox: &Sandbox, program: &Program, folder: &Path) -> std::io::Result<Command> {
    let mut command = Command::new("bwrap");
    // Its first process stays visible inside, with its environment.
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).current_dir("/");
    command.args(["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]);
    command.args(["--proc", "/proc", "--dev", "/dev", "--remount-ro", "/dev"]);
    command.args(["--size", &sandbox.disk_bytes.to_string(), "--tmpfs", SCRATCH, "--chdir", SCRATCH]);
    for path in SYSTEM.split_whitespace().map(Path::new) {
        match path.read_link() {
            Ok(target) => command.arg("--symlink").args([&target, path]),
            Err(_) => command.arg("--ro-bind-try").args([path, path]),
        };
    }
    for path in &sandbox.readable {
        command.arg("--ro-bind").args([path, path]);
    }
    for (name, _) in program.files {
        command.arg("--ro-bind").args([folder.join(name), Path::new(SCRATCH).join(name)]);
    }
    command.args(["--remount-ro", "/", "--clearenv"]);
    let path = sandbox.search_path("/usr/local/bin:/usr/bin:/bin");
    let variables = [("PATH", path.as_str()), ("HOME", SCRATCH), ("LANG", "C.UTF-8")];
    for (name, value) in variables.into_iter().chain(THREAD_VARIABLES.map(|name| (name, "1"))) {
        command.args(["--setenv", name, value]);
    }
    // Set inside, the limit on processes counts this sandbox's alone.
    command.args(["prlimit", "--core=0", "--nofile=256"]).args([
        format!("--nproc={}", sandbox.processes + 2),
        format!("--data={}", sandbox.memory_bytes),
        format!("--fsize={}", sandbox.disk_bytes),
    ]);
    command.args(["sh", "-c", STARTER, program.command]);
    give_up_root(&mut command, folder)?;
    Ok(command)
}

/// The kernel does not limit root's processes.
#[cfg(unix)]
fn give_up_root(command: &mut Command, folder: &Path) -> std::io::Result<()> {
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65534;
    if nix::unistd::geteuid().is_root() {
        for entry in walkdir::WalkDir::new(folder) {
            std::os::unix::fs::chown(entry?.path(), Some(NOBODY), Some(NOBODY))?;
        }
        command.uid(NOBODY).gid(NOBODY);
    }
    Ok(())
}

#[cfg(not(unix))]
fn give_up_root(_: &mut Command, _: &Path) -> std::io::Result<()> {
    Err(std::io::Error::other("bubblewrap needs Linux"))
}

/// What the processes under `leader` use too much of, together. The kernel limits only each one's own memory.
pub(super) fn exceeded(sandbox: &Sandbox, leader: u32) -> Option<&'static str> {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let mut waiting = vec![leader.to_string()];
    let (mut threads, mut kilobytes) = (0, 0);
    while let Some(process) = waiting.pop() {
        let folder = Path::new("/proc").join(process);
        for line in read(&folder.join("status")).lines() {
            if let ["RssAnon:" | "RssShmem:", size, _] = line.split_whitespace().collect::<Vec<_>>()[..] {
                kilobytes += size.parse().unwrap_or(0);
            }
        }
        for thread in folder.join("task").read_dir().into_iter().flatten().flatten() {
            waiting.extend(read(&thread.path().join("children")).split_whitespace().map(str::to_owned));
            threads += 1;
        }
        // Two are bubblewrap's own.
        if threads > sandbox.processes + 2 {
            return Some("processes");
        }
    }
    (kilobytes * 1024 > sandbox.memory_bytes).then_some("memory")
}
