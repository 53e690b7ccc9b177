//! Two ways to share work that rayon's iterators do not offer.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::Yield;
use rayon::prelude::*;

/// How long a thread looks for work before it may sleep. Waking takes a good part of this.
const PATIENCE: Duration = Duration::from_micros(300);

/// Each worker takes the next task as it comes free. The results are in the order of the tasks.
pub(crate) fn hand_out<W: Send, T, R: Send>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let queue = Mutex::new(tasks.enumerate());
    let work = |worker: &mut W| {
        let mine = std::iter::from_fn(|| queue.lock().ok()?.next());
        mine.map(|(place, task)| (place, job(worker, task))).collect::<Vec<_>>()
    };
    let workers = workers.par_iter_mut().with_max_len(1);
    let mut results: Vec<_> = workers.map(work).flatten_iter().collect();
    results.sort_unstable_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Gives each thread a run of the items, and keeps the threads awake for the next call. It is for
/// steps of microseconds that follow each other closely, between which rayon's would fall asleep.
pub(crate) fn in_step<T: Send, R: Send>(items: Vec<T>, job: impl Fn(T) -> R + Sync) -> Vec<R> {
    let mut slots: Vec<_> = items.into_iter().map(|item| (Some(item), None)).collect();
    let run = |slots: &mut [(Option<T>, Option<R>)]| {
        slots.iter_mut().for_each(|(item, result)| *result = item.take().map(&job));
    };
    let len = slots.len().div_ceil(rayon::current_num_threads()).max(1);
    let (mut runs, leader) = (slots.chunks_mut(len), rayon::current_thread_index());
    let (own, n_running) = (runs.next(), AtomicUsize::new(runs.len()));
    rayon::in_place_scope(|scope| {
        for slots in runs {
            scope.spawn(|_| {
                run(slots);
                n_running.fetch_sub(1, Relaxed);
                linger(leader);
            });
        }
        own.map(run);
        keep_looking(rayon::yield_local, || n_running.load(Relaxed) > 0);
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

/// Has this thread look for more work, once its present job is done.
fn linger(leader: Option<usize>) {
    thread_local!(static IS_LINGERING: Cell<bool> = const { Cell::new(false) });
    let is_free = move || rayon::current_thread_index() != leader && !IS_LINGERING.get();
    if is_free() {
        rayon::spawn(move || {
            if is_free() {
                IS_LINGERING.set(true);
                keep_looking(rayon::yield_now, || true);
                IS_LINGERING.set(false);
            }
        });
    }
}

fn keep_looking(look: fn() -> Option<Yield>, is_wanted: impl Fn() -> bool) {
    let mut since = Instant::now();
    while is_wanted() && since.elapsed() < PATIENCE {
        if look() == Some(Yield::Executed) {
            since = Instant::now();
        }
        std::hint::spin_loop();
    }
}
