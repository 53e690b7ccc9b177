//! Two ways to schedule tasks that rayon's iterators do not offer.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::Yield;
use rayon::prelude::*;

/// How long an idle thread spins before it may sleep. Waking it would take a good part of this time.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// Each worker, which is a thread's buffers, takes the next task when it is free. The results are in the order of the tasks.
pub(crate) fn map_with_workers<W: Send, T, R: Send>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let queue = Mutex::new(tasks.enumerate());
    let work = |worker: &mut W| {
        let mine = std::iter::from_fn(|| queue.lock().ok()?.next());
        mine.map(|(position, task)| (position, job(worker, task))).collect::<Vec<_>>()
    };
    let workers = workers.par_iter_mut().with_max_len(1);
    let mut results: Vec<_> = workers.map(work).flatten_iter().collect();
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Gives each thread a run of the items, and keeps the threads awake for the next call. It is for
/// steps of microseconds that follow each other closely, between which rayon's would fall asleep.
pub(crate) fn map_low_latency<T: Send, R: Send>(
    items: Vec<T>,
    job: impl Fn(T) -> R + Sync,
) -> Vec<R> {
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
                stay_awake(leader);
            });
        }
        own.map(run);
        keep_looking(rayon::yield_local, || n_running.load(Relaxed) > 0);
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

/// Has this thread look for more work, once its present job is done.
fn stay_awake(leader: Option<usize>) {
    thread_local!(static IS_STAYING_AWAKE: Cell<bool> = const { Cell::new(false) });
    let is_free = move || rayon::current_thread_index() != leader && !IS_STAYING_AWAKE.get();
    if is_free() {
        rayon::spawn(move || {
            if is_free() {
                IS_STAYING_AWAKE.set(true);
                keep_looking(rayon::yield_now, || true);
                IS_STAYING_AWAKE.set(false);
            }
        });
    }
}

fn keep_looking(look: fn() -> Option<Yield>, is_wanted: impl Fn() -> bool) {
    let mut since = Instant::now();
    while is_wanted() && since.elapsed() < SPIN_TIME {
        if look() == Some(Yield::Executed) {
            since = Instant::now();
        }
        std::hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::on_threads;

    #[test]
    fn both_schedules_give_the_results_of_a_plain_map() {
        for n_threads in [1, 2, 5] {
            for n_tasks in [0, 1, 4, 5, 6, 300] {
                let expected: Vec<_> = (0..n_tasks).map(|task| task * task).collect();
                let mut tasks_done = vec![0; 3];
                let count_and_square = |count: &mut usize, task: usize| {
                    *count += 1;
                    task * task
                };
                on_threads(n_threads, || {
                    assert_eq!(
                        map_with_workers(&mut tasks_done, 0..n_tasks, count_and_square),
                        expected
                    );
                    assert_eq!(
                        map_low_latency((0..n_tasks).collect(), |task| task * task),
                        expected
                    );
                });
                assert_eq!(tasks_done.iter().sum::<usize>(), n_tasks);
            }
        }
    }

    #[test]
    fn nested_calls_do_not_wait_for_each_other() {
        let inner = |outer: usize| map_low_latency((0..20).collect(), |task: usize| task * outer);
        let sums = on_threads(3, || {
            map_low_latency((0..7).collect(), |outer| inner(outer).iter().sum::<usize>())
        });
        assert_eq!(sums, Vec::from_iter((0..7).map(|outer| 190 * outer)));
    }
}
