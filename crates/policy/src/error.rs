use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    /// The file could not be read or written.
    #[error("cannot use {}: {source}", path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, source: std::io::Error },
    /// The bytes are damaged, or are not a policy.
    #[error("this is not an intact rlsmith policy ({0}); copy it again from its run")]
    Damaged(String),
    /// A later release wrote the policy.
    #[error("this policy has format {0}, which is newer than this release reads; upgrade rlsmith")]
    Newer(u64),
    /// The observation or mask does not suit the policy, or the file is of another kind.
    #[error("{0}")]
    Input(String),
}

impl From<PolicyError> for rlsmith_base::Error {
    fn from(error: PolicyError) -> Self {
        Self::Input(error.to_string())
    }
}
