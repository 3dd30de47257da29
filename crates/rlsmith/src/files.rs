//! Care with files that the user names.

use std::io::Read;
use std::path::Path;

use crate::Error;

/// A slip such as `--out run/policy.safetensors` must not cost the policy. So a file is only replaced if it has `mark`
/// near its start, as every earlier file of this `kind` has.
pub(crate) fn refuse_to_replace(path: &Path, mark: &str, kind: &str) -> Result<(), Error> {
    let mut start = Vec::new();
    _ = std::fs::File::open(path).and_then(|file| file.take(4096).read_to_end(&mut start));
    if start.is_empty() || start.windows(mark.len()).any(|window| window == mark.as_bytes()) {
        return Ok(());
    }
    Err(Error::Input(format!("{} exists and is not an earlier {kind}; choose another name with --out", path.display())))
}
