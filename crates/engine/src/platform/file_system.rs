//! What a folder's file system can do for a database.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FileSystem {
    pub has_locks: bool,
    /// Whether all who open a file can share memory through it, as SQLite's write-ahead log needs. Machines cannot.
    pub shares_memory: bool,
}

#[cfg(target_os = "linux")]
fn is_remote(folder: &Path) -> bool {
    /// NFS, SMB in three versions, Lustre, GPFS, BeeGFS, Ceph, PanFS, Weka, AFS, 9P, and whatever runs through FUSE.
    const KINDS: [u32; 13] = [
        0x6969,
        0x517b,
        0xff53_4d42,
        0xfe53_4d42,
        0x0bd0_0bd0,
        0x4750_4653,
        0x1983_0326,
        0x00c3_6400,
        0xaad7_aaea,
        0x1803_1977,
        0x5346_414f,
        0x0102_1997,
        0x6573_5546,
    ];
    nix::sys::statfs::statfs(folder).is_ok_and(|own| KINDS.contains(&(own.filesystem_type().0 as u32)))
}

#[cfg(target_os = "macos")]
fn is_remote(folder: &Path) -> bool {
    nix::sys::statfs::statfs(folder).is_ok_and(|own| !own.flags().contains(nix::mount::MntFlags::MNT_LOCAL))
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn is_remote(folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|whole| whole.to_string_lossy().starts_with(r"\\?\UNC"))
}

impl FileSystem {
    /// That of a file which is not empty, and which this process has no lock on: closing it would end those.
    #[cfg(unix)]
    pub fn of(path: &Path) -> Self {
        use nix::fcntl::{FcntlArg, fcntl};
        use nix::libc;
        let Ok(file) = std::fs::File::open(path) else { return Self { has_locks: true, shares_memory: true } };
        // SAFETY: a lock's description is plain numbers, and zeros mean the whole file.
        let mut lock: libc::flock = unsafe { std::mem::zeroed() };
        lock.l_type = libc::F_RDLCK as _;
        let has_locks = fcntl(&file, FcntlArg::F_SETLK(&lock)).is_ok();
        // SAFETY: the mapping is never read.
        let can_map = unsafe { memmap2::Mmap::map(&file) }.is_ok();
        let can_write = || match path.parent().map(tempfile::tempfile_in) {
            // SAFETY: likewise, and nobody else knows the file.
            Some(Ok(own)) if own.set_len(1).is_ok() => unsafe { memmap2::MmapMut::map_mut(&own) }.is_ok(),
            _ => true,
        };
        Self { has_locks, shares_memory: has_locks && can_map && !is_remote(path) && can_write() }
    }

    #[cfg(not(unix))]
    pub fn of(path: &Path) -> Self {
        Self { has_locks: true, shares_memory: !is_remote(path) }
    }
}
