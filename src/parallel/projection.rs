//! Projects the time of a fit on more threads than the machine has.
//!
//! The fit is planned for that many threads, and its tasks run one after another. Each step then
//! counts as its busiest worker plus the time of an empty step on two threads for each doubling of
//! its workers. This leaves out memory bandwidth and the traffic between caches.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Instant;

use super::scheduling::{self, Activity, Step};

/// The projection in progress: its number of threads, and the seconds saved so far.
static PROJECTION: Mutex<Option<(usize, f64)>> = Mutex::new(None);

/// The time of an empty step is the mean of this many.
const N_EMPTY_STEPS: u32 = 1000;

#[derive(Clone, Copy)]
struct Clock {
    start: Instant,
    /// The seconds that running the steps so far in parallel would have saved.
    saved: f64,
    seconds_per_doubling: f64,
}

thread_local!(static CLOCK: Cell<Option<Clock>> = const { Cell::new(None) });

pub(super) fn is_running() -> bool {
    CLOCK.get().is_some()
}

/// The projected seconds since the start.
fn now() -> f64 {
    CLOCK.get().map_or(0.0, |clock| clock.start.elapsed().as_secs_f64() - clock.saved)
}

/// Runs `calls` with every fit in it planned for `n_threads`. Returns the seconds by which that many
/// threads would have shortened it. The fits must be given two threads.
pub fn seconds_saved(n_threads: usize, calls: impl FnOnce()) -> f64 {
    *PROJECTION.lock().unwrap() = Some((n_threads, 0.0));
    calls();
    PROJECTION.lock().unwrap().take().map_or(0.0, |(_, saved)| saved)
}

/// Runs a job of the current pool, on this thread alone if a projection is in progress.
pub(super) fn run<R>(job: impl FnOnce() -> R) -> R {
    let Some((n_threads, saved_before)) = *PROJECTION.lock().unwrap() else { return job() };
    let start = Instant::now();
    (0..N_EMPTY_STEPS).for_each(|_| drop(scheduling::map_init(2, 0..2, |(), _| ())));
    let measuring = start.elapsed().as_secs_f64();
    let seconds_per_doubling = measuring / f64::from(N_EMPTY_STEPS);
    CLOCK.set(Some(Clock { start, saved: measuring, seconds_per_doubling }));
    let result = Activity::Working(Step::new(n_threads, 1)).run(job);
    let saved = CLOCK.take().map_or(0.0, |clock| clock.saved);
    *PROJECTION.lock().unwrap() = Some((n_threads, saved_before + saved));
    result
}

/// Gives each task in turn to the worker that would be free first.
pub(super) fn map<W, T, R>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T>,
    job: impl Fn(&mut W, T) -> R,
) -> Vec<R> {
    let start = now();
    let step = Step::new(scheduling::n_threads(), workers.len());
    let seconds_per_doubling = CLOCK.get().map_or(0.0, |clock| clock.seconds_per_doubling);
    // The number of workers that have started doubles in each unit of this time.
    let latency = seconds_per_doubling * (workers.len() as f64).log2().ceil();
    let mut busy_until = vec![latency; workers.len()];
    let run = |task| {
        let first_free =
            (0..workers.len()).min_by(|&a, &b| busy_until[a].total_cmp(&busy_until[b]));
        let (index, before) = (first_free.unwrap_or(0), now());
        let result = job(&mut workers[index], task);
        busy_until[index] += now() - before;
        result
    };
    let results = Activity::Working(step).run(|| tasks.map(run).collect());
    let saved = now() - start - busy_until.into_iter().fold(0.0, f64::max);
    CLOCK.set(CLOCK.get().map(|clock| Clock { saved: clock.saved + saved, ..clock }));
    results
}
