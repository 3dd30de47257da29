//! The worker's side: runs jobs beside a watchdog that needs nothing from the user's interpreter.

use std::io::{BufReader, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use rlsmith_base::Failure;

use super::leaks::Leaks;
use super::protocol::{self, CLOSING_SECS, GREETING, Opening, Order, Reply};
use crate::job::{Activity, Job, Message, Monitor, Runner, Snapshots, execute};
use crate::platform;

const TICK: Duration = Duration::from_millis(100);
/// Building an environment may load a large scene or wait for a licence.
const BUILDING_SECS: f64 = 600.0;

struct Shared<W> {
    replies: Mutex<W>,
    monitor: Arc<Monitor>,
    is_busy: AtomicBool,
    is_leaking: AtomicBool,
}

impl<W: Write> Shared<W> {
    fn reply(&self, reply: &Reply) {
        // If the driver is gone, the reading thread will notice.
        if let Ok(mut stream) = self.replies.lock() {
            _ = protocol::send(&mut *stream, reply);
        }
    }
}

/// Serves a driver until it closes `orders`. `make_runner` is given the plan's setup and the launcher's payload.
pub fn serve(
    orders: impl Read + Send + 'static,
    mut replies: impl Write + Send + 'static,
    make_runner: impl FnOnce(&Message, &[u8], Arc<Monitor>) -> Result<Box<dyn Runner>, Failure>,
) {
    if replies.write_all(GREETING).and_then(|()| replies.flush()).is_err() {
        return;
    }
    let mut orders = BufReader::new(orders);
    let Some(Opening { setup, timeout_secs, payload }) = protocol::receive(&mut orders) else { return };
    let monitor = Arc::<Monitor>::default();
    let shared = Arc::new(Shared {
        replies: Mutex::new(replies),
        monitor: monitor.clone(),
        is_busy: true.into(),
        is_leaking: false.into(),
    });
    let (sender, jobs) = mpsc::channel();
    let listener = monitor.clone();
    std::thread::spawn(move || listen(orders, sender, &listener));
    let watched = shared.clone();
    std::thread::spawn(move || watch(&watched, timeout_secs));

    let mut runner = make_runner(&setup, &payload, monitor.clone());
    for (job, sends_snapshots) in jobs {
        shared.is_busy.store(true, Relaxed);
        let mut send_snapshot = |snapshot| shared.reply(&Reply::Snapshot(snapshot));
        let snapshots: Snapshots = if sends_snapshots { Some(&mut send_snapshot) } else { None };
        let result = match &mut runner {
            Ok(runner) => execute(runner.as_mut(), job, &monitor, snapshots),
            Err(failure) => Err(failure.clone()),
        };
        shared.is_busy.store(false, Relaxed);
        shared.reply(&Reply::Steps(monitor.env_steps()));
        shared.reply(&Reply::Done { result, is_leaking: shared.is_leaking.load(Relaxed) });
    }
}

fn listen(mut orders: impl Read, jobs: mpsc::Sender<(Job, bool)>, monitor: &Monitor) {
    while let Some(order) = protocol::receive(&mut orders) {
        match order {
            Order::Run { job, sends_snapshots } => {
                monitor.reset();
                _ = jobs.send((job, sends_snapshots));
            }
            Order::Stop => monitor.stop(),
        }
    }
    // The driver has finished or been killed. Either way nothing of this worker may stay behind.
    monitor.stop();
    drop(jobs);
    std::thread::sleep(Duration::from_secs_f64(CLOSING_SECS));
    platform::kill_own_group();
}

fn watch<W: Write>(shared: &Shared<W>, timeout_secs: f64) {
    let mut last_beat = 0;
    let mut silent_since = Instant::now();
    let mut leaks = Leaks::default();
    loop {
        std::thread::sleep(TICK);
        let (activity, beat) = shared.monitor.pulse();
        if beat != last_beat || activity == Activity::Outside {
            last_beat = beat;
            silent_since = Instant::now();
        }
        let silent_secs = silent_since.elapsed().as_secs_f64();
        let allowed_secs = match activity {
            Activity::Building => timeout_secs.max(BUILDING_SECS),
            _ => shared.monitor.allowed_silence_secs().unwrap_or(timeout_secs),
        };
        if silent_secs > allowed_secs {
            platform::request_own_stack();
            std::thread::sleep(TICK);
            return shared.reply(&Reply::Frozen(silent_secs));
        }
        if !shared.is_busy.load(Relaxed) {
            continue;
        }
        let steps = shared.monitor.env_steps();
        shared.reply(&Reply::Steps(steps));
        // What building instances takes is no leak, so the count starts again after it.
        if activity == Activity::Building {
            leaks = Leaks::default();
        } else if steps > 0 && leaks.are_found(shared.monitor.expected_bytes()) {
            shared.is_leaking.store(true, Relaxed);
            shared.monitor.stop();
        }
    }
}
