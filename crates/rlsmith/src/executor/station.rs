//! A cluster's end of a job: unpacks it into a scratch folder, runs it as a local lane would, and packs what it left.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rlsmith_base::{Cause, Failure};
use serde_bytes::ByteBuf;

use super::cluster::{Delivery, Parcel};
use super::process::Remote;
use super::protocol::Setup;
use crate::request::EnvSpec;
use crate::source::Provider;
use crate::task::with_task;
use crate::work::{Job, Monitor, Output, Report, execute};

/// Of what an outside trainer leaves in its folder, the smallest files come back, up to this much.
const MOST_RETURNED_BYTES: u64 = 256 << 20;
const MOST_RETURNED_FILES: usize = 1000;

pub struct Station {
    provider: Arc<dyn Provider>,
    env: EnvSpec,
    /// Under this, the driver's files lie at their own paths.
    mirror: PathBuf,
    monitor: Arc<Monitor>,
    /// A Python environment gets a process of its own, so that its crash does not take the cluster's worker down.
    remote: Mutex<Option<Remote>>,
}

fn files_in(folder: &Path, found: &mut Vec<(u64, PathBuf)>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => files_in(&entry.path(), found),
            Ok(metadata) if metadata.is_file() => found.push((metadata.len(), entry.path())),
            _ => {}
        }
    }
}

fn collect(folder: &Path) -> Vec<(PathBuf, ByteBuf)> {
    let (mut found, mut total) = (Vec::new(), 0);
    files_in(folder, &mut found);
    found.sort();
    found.retain(|(size, _)| {
        total += size;
        total <= MOST_RETURNED_BYTES
    });
    let read = |(_, path): (u64, PathBuf)| {
        Some((path.strip_prefix(folder).ok()?.to_str()?.into(), std::fs::read(&path).ok()?.into()))
    };
    found.into_iter().take(MOST_RETURNED_FILES).filter_map(read).collect()
}

impl Station {
    /// `env` already points into `mirror`.
    pub fn new(provider: Arc<dyn Provider>, env: EnvSpec, mirror: PathBuf) -> Self {
        let setup = Setup { env: env.clone(), max_instances: None, payload: Vec::new() };
        let remote = provider.worker().map(|_| Remote::new(provider.clone(), setup, None, Arc::default()));
        Self { provider, env, mirror, monitor: Arc::default(), remote: Mutex::new(remote) }
    }

    /// Before each job, and before whoever might stop it knows of it.
    pub fn ready(&self) {
        self.monitor.reset();
    }

    /// From any thread.
    pub fn stop(&self) {
        self.monitor.stop();
    }

    pub fn run(&self, parcel: Parcel) -> Delivery {
        let mut files = Vec::new();
        let result = self.work(parcel, &mut files);
        Delivery { result, env_steps: self.monitor.env_steps(), files }
    }

    fn work(
        &self,
        Parcel { mut job, checkpoint }: Parcel,
        files: &mut Vec<(PathBuf, ByteBuf)>,
    ) -> Result<Output, Failure> {
        let unwritable = |error: std::io::Error| {
            Failure::new(Cause::Crash, format!("a cluster worker cannot use its scratch folder: {error}"))
        };
        let scratch = tempfile::tempdir_in(&self.mirror).map_err(unwritable)?;
        if let Some((path, bytes)) = job.origin().zip(checkpoint) {
            *path = scratch.path().join("origin");
            std::fs::write(path, bytes).map_err(unwritable)?;
        }
        let is_attempt = matches!(job, Job::Attempt(_));
        match &mut job {
            Job::Segment(segment) => {
                segment.checkpoint_stem = scratch.path().join(segment.checkpoint_stem.file_name().unwrap_or_default())
            }
            Job::Attempt(attempt) => attempt.relocate(scratch.path(), &self.mirror),
            _ => {}
        }
        // Nobody could store a snapshot meanwhile, so its checkpoint is only in the way.
        let mut discard = |report: Report| _ = report.progress.checkpoint.map(std::fs::remove_file);
        let mut result = match self.remote.lock().as_deref_mut() {
            Ok(Some(remote)) => remote.run(job, &self.monitor, &mut discard),
            _ => {
                let mut source = with_task(self.provider.source(&self.env, None, self.monitor.clone()), &self.env.task);
                execute(job, source.as_mut(), &self.monitor, &mut discard)
            }
        };
        match &mut result {
            _ if is_attempt => *files = collect(scratch.path()),
            Ok(Output::Trained(report)) => {
                if let Some(path) = &report.progress.checkpoint {
                    files.push((
                        path.file_name().unwrap_or_default().into(),
                        std::fs::read(path).map_err(unwritable)?.into(),
                    ));
                }
            }
            Ok(Output::Probed(probed)) => {
                let original = |file: PathBuf| {
                    file.strip_prefix(&self.mirror).map_or(file.clone(), |path| Path::new("/").join(path))
                };
                probed.facts.file = probed.facts.file.take().map(original);
            }
            _ => {}
        }
        result
    }
}
