//! A cluster's end of a job: unpacks it into a scratch folder, runs it as a local worker would, and packs what it left.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rlsmith_base::files::PARTIAL_PREFIX;
use rlsmith_base::{Cause, Failure};
use serde_bytes::ByteBuf;
use walkdir::WalkDir;

use super::Workers;
use super::cluster::{PackedJob, PackedOutput};
use super::process::WorkerProcess;
use crate::job::{Job, JobFiles, Message, Monitor, Runner, Snapshots, execute};

/// Of what a job leaves in a folder of its own, the smallest files come back, up to this much.
const MOST_RETURNED_BYTES: u64 = 256 << 20;
const MOST_RETURNED_FILES: usize = 1000;

pub struct ClusterWorker {
    workers: Workers,
    /// Under this, the driver's files lie at their own paths.
    mirror: PathBuf,
    monitor: Arc<Monitor>,
    /// As on the driver's machine, so that a crash of the user's code does not take the cluster's worker down.
    process: Mutex<Option<WorkerProcess>>,
    snapshot: Mutex<Option<PackedOutput>>,
}

/// The smallest files under `folder`, up to `most_bytes` in all.
fn collect(folder: &Path, most_bytes: u64) -> std::io::Result<Vec<(PathBuf, ByteBuf)>> {
    let mut found = Vec::new();
    for entry in WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()) {
        if !entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) {
            found.push((entry.metadata()?.len(), entry.into_path()));
        }
    }
    found.sort();
    let mut files = Vec::new();
    let mut total = 0;
    for (size, path) in found.into_iter().take(MOST_RETURNED_FILES) {
        total += size;
        if total > most_bytes {
            break;
        }
        if let Some(name) = path.strip_prefix(folder).ok().and_then(Path::to_str) {
            files.push((name.into(), std::fs::read(&path)?.into()));
        }
    }
    Ok(files)
}

impl ClusterWorker {
    pub fn new(workers: Workers, mirror: PathBuf) -> Self {
        let process = workers.process.clone().map(|plan| WorkerProcess::new(plan, None, Arc::default()));
        Self { workers, mirror, monitor: Arc::default(), process: Mutex::new(process), snapshot: Mutex::default() }
    }

    /// Before each job, and before whoever might stop it knows of it.
    pub fn ready(&self) {
        self.monitor.reset();
        self.take_snapshot();
    }

    /// The job's latest, once. From any thread.
    pub fn take_snapshot(&self) -> Option<PackedOutput> {
        self.snapshot.lock().ok()?.take()
    }

    /// `earlier` are the files of the snapshot before, which any new ones replace.
    fn keep_snapshot(&self, message: Message, folder: &Path, earlier: &mut Vec<PathBuf>) {
        let (Ok(mut files), Ok(mut kept)) = (collect(folder, u64::MAX), self.snapshot.lock()) else { return };
        if files.iter().any(|own| !earlier.contains(&own.0)) {
            for (name, _) in files.extract_if(.., |own| earlier.contains(&own.0)) {
                _ = std::fs::remove_file(folder.join(name));
            }
        }
        *earlier = files.iter().map(|own| own.0.clone()).collect();
        *kept = Some(self.output(Ok(message), files));
    }

    /// From any thread.
    pub fn stop(&self) {
        self.monitor.stop();
    }

    pub fn run(&self, job: PackedJob) -> PackedOutput {
        self.run_in_scratch(job).unwrap_or_else(|error| {
            let message = format!("a cluster worker cannot use its scratch folder: {error}");
            self.output(Err(Failure::new(Cause::Crash, message)), Vec::new())
        })
    }

    fn output(&self, result: Result<Message, Failure>, files: Vec<(PathBuf, ByteBuf)>) -> PackedOutput {
        PackedOutput { result, env_steps: self.monitor.env_steps(), files }
    }

    fn run_in_scratch(&self, packed: PackedJob) -> std::io::Result<PackedOutput> {
        let scratch = tempfile::tempdir_in(&self.mirror)?;
        let folder = scratch.path().join("output");
        std::fs::create_dir(&folder)?;
        let mut checkpoint = None;
        if let Some(bytes) = packed.checkpoint {
            std::fs::write(checkpoint.insert(scratch.path().join("checkpoint")), bytes)?;
        }
        let owns_folder = packed.owns_folder;
        let files = JobFiles { checkpoint, folder: folder.clone(), owns_folder, mirror: Some(self.mirror.clone()) };
        let job = Job { message: packed.message, files };
        let mut earlier = Vec::new();
        let mut keep = |message| self.keep_snapshot(message, &folder, &mut earlier);
        // A job with a folder of its own is the user's trainer, which cannot go on from one.
        let snapshots: Snapshots = if owns_folder { None } else { Some(&mut keep) };
        let result = match self.process.lock().as_deref_mut() {
            Ok(Some(process)) => process.run(job, &self.monitor, snapshots),
            _ => execute((self.workers.make_runner)(self.monitor.clone()).as_mut(), job, &self.monitor, snapshots),
        };
        let files = match result {
            // These are for the user to look at, so the trial counts without them.
            _ if owns_folder => collect(&folder, MOST_RETURNED_BYTES).unwrap_or_default(),
            Ok(_) => collect(&folder, u64::MAX)?,
            Err(_) => Vec::new(),
        };
        Ok(self.output(result, files))
    }
}
