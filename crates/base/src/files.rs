//! Writing files so that nothing is lost.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use crate::Error;

/// Starts the name of a file that is still being written.
pub const PARTIAL_PREFIX: &str = ".partial-";
const MOST_LINKS: usize = 40;

/// Writes beside `path` and renames, so that a crash leaves the old file or the new one, never half of either.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    stream_atomically(path, |file| file.write_all(bytes))
}

/// Follows symbolic links, also to a file that does not exist yet, since a rename would replace the link itself.
fn target_of(path: &Path) -> std::io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { return Ok(path) };
        path = path.parent().unwrap_or(Path::new("")).join(target);
    }
    Err(std::io::Error::other("its symbolic links form a loop"))
}

/// [`write_atomically`] for contents too large to hold twice.
pub fn stream_atomically<E: From<std::io::Error>>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<(), E>,
) -> Result<(), E> {
    let path = &target_of(path)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let create = |path: &Path| std::fs::File::create_new(path);
    let file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(folder, create)?;
    let mut buffered = std::io::BufWriter::new(file.as_file());
    write(&mut buffered)?;
    buffered.into_inner().map_err(std::io::IntoInnerError::into_error)?.sync_data()?;
    Ok(file.persist(path).map(drop).map_err(|error| error.error)?)
}

/// A slip such as `--out run/policy.safetensors` must not cost the policy. So a file is only replaced if it has `mark`
/// near its start, as every earlier file of this `kind` has.
pub fn refuse_to_replace(path: &Path, mark: &str, kind: &str) -> Result<(), Error> {
    // Opening a pipe would wait for a writer.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(Error::Input(format!("{} is not a plain file; choose another name", path.display())));
    }
    let mut start = Vec::new();
    _ = std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    if start.is_empty() || start.windows(mark.len()).any(|window| window == mark.as_bytes()) {
        return Ok(());
    }
    Err(Error::Input(format!("{} exists and is not an earlier {kind}; choose another name", path.display())))
}
