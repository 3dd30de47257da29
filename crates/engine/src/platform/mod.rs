//! All that differs between operating systems.

mod file_system;
mod process;
mod resources;

use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) use self::file_system::FileSystem;
pub use self::process::{ProcessGroup, take_standard_streams};
pub(crate) use self::process::{kill_own_group, request_own_stack};
pub(crate) use self::resources::{Usage, usage};
pub use self::resources::{busy_secs, cores, gpus, total_bytes};

/// These keep numerical libraries to one thread, since trials run side by side.
pub const THREAD_VARIABLES: [&str; 4] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"];

/// `work` on each item, on up to `threads` threads that may block.
pub fn side_by_side<T: Sync, R: Send>(items: &[T], threads: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < items.len());
    let share = || std::iter::from_fn(take).map(|index| (index, work(&items[index]))).collect::<Vec<_>>();
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(share)).collect();
        let joined =
            others.into_iter().flat_map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        share().into_iter().chain(joined).collect()
    });
    done.sort_by_key(|own| own.0);
    done.into_iter().map(|own| own.1).collect()
}
