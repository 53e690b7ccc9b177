//! Thread pools, progress and cancelling. Learners run on whichever rayon pool calls them.

mod communicator;
#[cfg(feature = "projection")]
pub(crate) mod projection;
mod scheduling;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuilder};

pub use self::communicator::AllReduce;
pub(crate) use self::communicator::{Communicator, Message};
pub(crate) use self::scheduling::{
    divide, map, map_init, map_runs, map_with_workers, n_threads, threads_for,
};
use crate::{Error, Result};

/// How often the calling thread checks on a job. It is short enough that Ctrl-C feels immediate.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// The cache keeps one thread pool per core and this many more, for programs that vary `n_jobs`.
const SPARE_POOLS: usize = 4;
/// A mistyped `n_jobs` must not exhaust the system's threads.
const MAX_THREADS: i64 = 1024;

/// The state that a long call shares with its watcher, for reporting progress and for cancelling.
#[derive(Default)]
pub struct Progress {
    done: AtomicUsize,
    total: AtomicUsize,
    cancelled: AtomicBool,
}

impl Progress {
    /// The units of work finished: trees for a forest, rounds for a booster, and for a single tree
    /// the rows that have reached a leaf.
    pub fn done(&self) -> usize {
        self.done.load(Relaxed)
    }

    /// The units of work in the current stage, or zero if that is not known. The pilot fits and the
    /// final fit are separate stages, and each counts from zero.
    pub fn total(&self) -> usize {
        self.total.load(Relaxed)
    }

    pub(crate) fn begin_stage(&self, total: usize) {
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    /// Makes the call return [`Error::Cancelled`] soon.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub(crate) fn advance(&self, units: usize) {
        self.done.fetch_add(units, Relaxed);
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// The threads that scikit-learn's `n_jobs` asks for: that many if positive, else all the cores
/// for `None` and −1, all but one for −2, and so on. "All" honours CPU affinity, container quotas
/// and `OMP_NUM_THREADS`, which joblib sets in its workers.
pub fn thread_count(n_jobs: Option<i64>) -> usize {
    if let Some(count @ 1..) = n_jobs {
        return count.min(MAX_THREADS) as usize;
    }
    let cores = cores();
    let limit = std::env::var("OMP_NUM_THREADS").ok().and_then(|text| text.trim().parse().ok());
    let all = limit.filter(|&limit| limit > 0).map_or(cores, |limit| cores.min(limit));
    (all as i64 + 1 + n_jobs.unwrap_or(-1)).clamp(1, all as i64) as usize
}

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Runs `job` on `n_threads` threads, while the calling thread runs `watch` every 20 ms.
/// Unlike rayon's global pool, this also works in a forked child.
pub fn run_watched<T: Send>(
    n_threads: usize,
    job: impl FnOnce(&Progress) -> Result<T> + Send,
    mut watch: impl FnMut(&Progress),
) -> Result<T> {
    let progress = &Progress::default();
    #[cfg(feature = "projection")]
    let job = |progress| projection::run(|| job(progress));
    let (sender, receiver) = mpsc::sync_channel(1);
    pool(n_threads)?.in_place_scope(|scope| {
        scope.spawn(move |_| drop(sender.send(job(progress))));
        loop {
            match receiver.recv_timeout(WATCH_INTERVAL) {
                Ok(result) => return result,
                Err(RecvTimeoutError::Timeout) => watch(progress),
                // The job panicked, and leaving the scope resumes its panic.
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
            }
        }
    })
}

/// A cached or new pool with `n_threads` threads.
fn pool(n_threads: usize) -> Result<Arc<ThreadPool>> {
    // The id of the process that built the pools, and the pools, newest first.
    static POOLS: Mutex<(u32, Vec<Arc<ThreadPool>>)> = Mutex::new((0, Vec::new()));
    let build = || {
        let named = ThreadPoolBuilder::new().thread_name(|index| format!("forestrs-{index}"));
        named.num_threads(n_threads).build().map(Arc::new)
    };
    // Never wait for the lock: in a forked child, the thread that held it does not exist.
    let Ok(mut guard) = POOLS.try_lock() else { return Ok(build()?) };
    let (process, pools) = &mut *guard;
    if std::mem::replace(process, std::process::id()) != *process {
        // This is a forked child. The parent's pools have no threads here, and dropping them would
        // take their locks.
        std::mem::forget(std::mem::take(pools));
    }
    // Concurrent calls each get a pool of their own, until the pools of this size would exceed the
    // cores. Then they share the least busy one.
    let same_size = || pools.iter().filter(|pool| pool.current_num_threads() == n_threads);
    if let Some(pool) = same_size().min_by_key(|pool| Arc::strong_count(pool))
        && (Arc::strong_count(pool) == 1 || (same_size().count() + 1) * n_threads > cores())
    {
        return Ok(pool.clone());
    }
    pools.insert(0, build()?);
    pools.truncate(SPARE_POOLS + cores());
    Ok(pools[0].clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn n_jobs_counts_threads_as_in_scikit_learn() {
        let all = thread_count(None);
        let counts = [3, -1, -2, -10_000, 10_000].map(|n_jobs| thread_count(Some(n_jobs)));
        assert_eq!(counts, [3, all, (all - 1).max(1), 1, MAX_THREADS as usize]);
    }

    #[test]
    fn a_watcher_sees_progress_and_can_cancel() {
        let job = |progress: &Progress| -> Result<()> {
            assert_eq!(rayon::current_num_threads(), 3);
            progress.begin_stage(9);
            progress.advance(4);
            loop {
                progress.check()?;
                std::thread::yield_now();
            }
        };
        let watch = |progress: &Progress| {
            if (progress.done(), progress.total()) == (4, 9) {
                progress.cancel();
            }
        };
        assert!(matches!(run_watched(3, job, watch), Err(Error::Cancelled)));
    }
}
