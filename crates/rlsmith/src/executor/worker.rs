//! The worker's side: runs jobs beside a watchdog that needs nothing from the environment's interpreter.

use std::io::{BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use super::protocol::{self, GREETING, Order, Reply, Setup};
use crate::memory;
use crate::request::EnvSpec;
use crate::source::Source;
use crate::task::with_task;
use crate::work::{Activity, Job, Monitor, execute};

/// How long environments get to close.
pub(super) const CLOSING_SECS: f64 = 3.0;
const TICK: Duration = Duration::from_millis(100);
/// Building an environment may load a large scene or wait for a licence.
const BUILDING_SECS: f64 = 600.0;
/// Growth that the learner cannot account for, beyond which a worker is replaced.
const LEAKED_BYTES: u64 = 500 << 20;
const LEAKED_FILES: usize = 400;

struct Shared<W> {
    replies: Mutex<W>,
    monitor: Arc<Monitor>,
    busy: AtomicBool,
    worn_out: AtomicBool,
    /// What the current learner may hold after a number of steps.
    learner_bytes: Mutex<Box<dyn Fn(u64) -> f64 + Send>>,
}

impl<W: Write> Shared<W> {
    fn reply(&self, reply: &Reply) {
        // If the driver is gone, the reading thread will notice.
        _ = self.replies.lock().map(|mut stream| protocol::send(&mut *stream, reply));
    }
}

/// Serves a driver until it closes `orders`. `open` is given the environment, the cap on its instances and the
/// provider's bytes.
pub fn serve(
    orders: impl Read + Send + 'static,
    mut replies: impl Write + Send + 'static,
    open: impl FnOnce(&EnvSpec, Option<usize>, &[u8], Arc<Monitor>) -> Box<dyn Source>,
) {
    let mut orders = BufReader::new(orders);
    let greeted = replies.write_all(GREETING).and_then(|()| replies.flush());
    let Some(setup) = greeted.ok().and_then(|()| protocol::receive::<Setup>(&mut orders)) else { return };
    let monitor = Arc::<Monitor>::default();
    let shared = Arc::new(Shared {
        replies: Mutex::new(replies),
        monitor: monitor.clone(),
        busy: true.into(),
        worn_out: false.into(),
        learner_bytes: Mutex::new(Box::new(|_| 0.0)),
    });
    let (sender, jobs) = mpsc::channel();
    let (listener, watched, timeout_secs) = (monitor.clone(), shared.clone(), setup.env.step_timeout_secs());
    std::thread::spawn(move || listen(orders, sender, &listener));
    std::thread::spawn(move || watch(&watched, timeout_secs));

    let mut source = with_task(open(&setup.env, setup.max_instances, &setup.payload, monitor.clone()), &setup.env.task);
    for job in jobs {
        if let (Job::Segment(segment), Ok(mut bytes)) = (&job, shared.learner_bytes.lock()) {
            let (config, spaces) = (segment.config.clone(), segment.spaces.clone());
            let checkpoint = segment.so_far.progress.checkpoint.as_ref().or(segment.start_from.as_ref());
            let loaded = checkpoint.and_then(|path| path.metadata().ok()).map_or(0, |file| 3 * file.len());
            *bytes = Box::new(move |steps| loaded as f64 + 2.0 * rlsmith_learn::memory_bytes(&config, &spaces, steps));
        }
        shared.busy.store(true, Relaxed);
        let result =
            execute(job, source.as_mut(), &monitor, &mut |report| shared.reply(&Reply::Snapshot(Box::new(report))));
        shared.busy.store(false, Relaxed);
        shared.reply(&Reply::Steps(monitor.env_steps()));
        shared.reply(&Reply::Done { result, worn_out: shared.worn_out.load(Relaxed) });
    }
}

fn listen(mut orders: impl Read, jobs: mpsc::Sender<Job>, monitor: &Monitor) {
    while let Some(order) = protocol::receive(&mut orders) {
        match order {
            Order::Run(job) => {
                monitor.reset();
                _ = jobs.send(job);
            }
            Order::Stop => monitor.stop(),
        }
    }
    // The driver has finished or been killed. Either way nothing of this worker may stay behind.
    monitor.stop();
    drop(jobs);
    std::thread::sleep(Duration::from_secs_f64(CLOSING_SECS));
    #[cfg(unix)]
    // SAFETY: sending a signal touches no memory, and the driver made this process the leader of its own group.
    unsafe {
        libc::killpg(libc::getpid(), libc::SIGKILL)
    };
    std::process::exit(1);
}

fn watch<W: Write>(shared: &Shared<W>, timeout_secs: f64) {
    let (mut last_beat, mut since) = (0, Instant::now());
    let mut baseline: Option<(u64, usize)> = None;
    loop {
        std::thread::sleep(TICK);
        let (activity, beat) = shared.monitor.pulse();
        if beat != last_beat || activity == Activity::Outside {
            (last_beat, since) = (beat, Instant::now());
        }
        let silent_secs = since.elapsed().as_secs_f64();
        if silent_secs > if activity == Activity::Building { timeout_secs.max(BUILDING_SECS) } else { timeout_secs } {
            show_stack();
            return shared.reply(&Reply::Frozen(silent_secs));
        }
        if !shared.busy.load(Relaxed) {
            continue;
        }
        let steps = shared.monitor.env_steps();
        shared.reply(&Reply::Steps(steps));
        // What building instances takes is no leak, so the count starts again after it.
        if activity == Activity::Building {
            baseline = None;
        } else if steps > 0 {
            let (bytes, files) = (memory::resident_bytes(), memory::open_files());
            let (first_bytes, first_files) = *baseline.get_or_insert((bytes, files));
            let learner = shared.learner_bytes.lock().map_or(0.0, |bytes| bytes(steps)) as u64;
            if bytes > first_bytes + first_bytes.max(LEAKED_BYTES) + learner || files > first_files + LEAKED_FILES {
                shared.worn_out.store(true, Relaxed);
                shared.monitor.stop();
            }
        }
    }
}

/// Has the interpreter print where it is stuck; the Python worker registers a handler for this signal.
fn show_stack() {
    #[cfg(unix)]
    // SAFETY: sending a signal touches no memory.
    unsafe {
        libc::kill(libc::getpid(), libc::SIGUSR1)
    };
    std::thread::sleep(TICK);
}
