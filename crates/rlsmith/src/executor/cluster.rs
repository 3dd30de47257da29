//! Jobs on other machines. A job travels with every file that it needs, and its files travel back, so no file system
//! is shared and only the driver writes the run. Whoever implements [`Cluster`] does the carrying.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rlsmith_base::files::write_atomically;
use rlsmith_base::{Cause, Error, Failure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::request::Request;
use crate::work::{Job, Output};

pub enum Arrival {
    Delivered(Box<Delivery>),
    /// This job is gone, as when every worker that took it died.
    Lost(String),
    /// It was given up on.
    Abandoned,
    /// No job can run.
    Broken(String),
}

pub trait Cluster: Send + Sync {
    /// Connects, and refuses a cluster that could not run this request.
    fn open(&self, request: &Request) -> Result<(), Error>;

    /// How many jobs it can run at once, as far as is known now.
    fn workers(&self) -> usize;

    /// Has a [`Station`](super::Station) run the parcel once, on another worker if the first dies.
    fn submit(&self, ticket: usize, parcel: Parcel);

    fn next(&self, timeout: Duration) -> Option<(usize, Arrival)>;

    /// Asks the jobs that are out to return soon.
    fn stop_jobs(&self);

    /// Makes the jobs that are out arrive at once, with nothing.
    fn abandon_jobs(&self);

    fn close(&self);
}

#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub job: Job,
    /// The one that a segment goes on from.
    pub checkpoint: Option<ByteBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub result: Result<Output, Failure>,
    pub env_steps: u64,
    /// What the job left, by its path within the job's folder.
    pub files: Vec<(PathBuf, ByteBuf)>,
}

/// Both ends are the same release, and nothing here is stored.
pub fn to_bytes(message: &impl Serialize) -> Result<Vec<u8>, String> {
    rmp_serde::to_vec_named(message).map_err(|error| error.to_string())
}

pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| format!("a message could not be read ({error}); install the same build of rlsmith everywhere"))
}

impl Job {
    /// The folder in which it leaves files.
    pub(super) fn home(&self) -> Option<&Path> {
        match self {
            Self::Segment(segment) => segment.checkpoint_stem.parent(),
            Self::Attempt(attempt) => Some(&attempt.folder),
            _ => None,
        }
    }

    /// The checkpoint that it goes on from.
    pub(super) fn origin(&mut self) -> Option<&mut PathBuf> {
        let Self::Segment(segment) = self else { return None };
        segment.so_far.progress.checkpoint.as_mut().or(segment.start_from.as_mut())
    }
}

impl Parcel {
    pub(super) fn pack(mut job: Job) -> Result<Self, Failure> {
        if let Job::Attempt(attempt) = &job {
            // As on this machine, a trial that starts again does not keep the files of its interrupted start.
            _ = std::fs::remove_dir_all(&attempt.folder);
        }
        let read = |path: &mut PathBuf| {
            std::fs::read(&path)
                .map_err(|error| Failure::new(Cause::Settings, format!("cannot read {}: {error}", path.display())))
        };
        Ok(Self { checkpoint: job.origin().map(read).transpose()?.map(ByteBuf::from), job })
    }
}

impl Delivery {
    /// Writes its files into `home`, and none outside it.
    pub(super) fn unpack(self, home: Option<&Path>) -> Result<Output, Failure> {
        let is_within = |path: &Path| path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        for (name, bytes) in self.files.iter().filter(|(name, _)| is_within(name)) {
            let Some(path) = home.map(|home| home.join(name)) else { break };
            let written =
                path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| write_atomically(&path, bytes));
            written
                .map_err(|error| Failure::new(Cause::Storage, format!("cannot write {}: {error}", path.display())))?;
        }
        self.result
    }
}
