//! The sandbox on Linux: new namespaces of every kind, with only the system's programs and a scratch folder in them.

use std::path::{Path, PathBuf};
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
    let (mut command, readable) = without_root(&sandbox.readable, folder)?;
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
    for (source, path) in readable.iter().zip(&sandbox.readable) {
        command.arg("--ro-bind").args([source, path]);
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
    Ok(command)
}

/// Starts bubblewrap, but not as root, whose processes the kernel does not limit. With where it finds the folders that
/// are to be `readable`.
#[cfg(unix)]
fn without_root(readable: &[PathBuf], folder: &Path) -> std::io::Result<(Command, Vec<PathBuf>)> {
    use std::os::unix::process::CommandExt;
    const NOBODY: u32 = 65534;
    let mut command = Command::new("bwrap");
    if !nix::unistd::geteuid().is_root() {
        return Ok((command, readable.into()));
    }
    for entry in walkdir::WalkDir::new(folder) {
        std::os::unix::fs::chown(entry?.path(), Some(NOBODY), Some(NOBODY))?;
    }
    let reachable: Vec<PathBuf> = (0..readable.len()).map(|index| folder.join(format!(".readable-{index}"))).collect();
    if readable.is_empty() {
        command.uid(NOBODY).gid(NOBODY);
    } else {
        // They may lie in root's home, so an outer bubblewrap first mounts them where anyone can reach them.
        command.args(["--die-with-parent", "--dev-bind", "/", "/"]);
        for (path, place) in readable.iter().zip(&reachable) {
            command.arg("--ro-bind").args([path, place]);
        }
        let user = NOBODY.to_string();
        command.args(["setpriv", "--reuid", &user, "--regid", &user, "--clear-groups", "--inh-caps=-all", "bwrap"]);
    }
    Ok((command, reachable))
}

#[cfg(not(unix))]
fn without_root(_: &[PathBuf], _: &Path) -> std::io::Result<(Command, Vec<PathBuf>)> {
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
        // Up to three are bubblewrap's own.
        if threads > sandbox.processes + 3 {
            return Some("processes");
        }
    }
    (kilobytes * 1024 > sandbox.memory_bytes).then_some("memory")
}
