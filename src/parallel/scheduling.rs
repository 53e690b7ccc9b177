//! Two ways to schedule tasks that rayon's iterators do not offer.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rayon::Yield;
use rayon::prelude::*;

/// How long an idle thread spins before it may sleep. Waking a sleeping thread would take a good
/// part of this time.
const SPIN_TIME: Duration = Duration::from_micros(300);

/// Maps `job` over `tasks`, and returns the results in the order of the tasks. Each of `workers` is
/// the workspace of one thread, which takes the next task whenever it is free.
pub(crate) fn map_with_workers<W: Send, T, R: Send>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let queue = Mutex::new(tasks.enumerate());
    let work = |worker: &mut W| {
        let claimed = std::iter::from_fn(|| queue.lock().ok()?.next());
        claimed.map(|(position, task)| (position, job(worker, task))).collect::<Vec<_>>()
    };
    let workers = workers.par_iter_mut().with_max_len(1);
    let mut results: Vec<_> = workers.map(work).flatten_iter().collect();
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Maps `job` over `items` with one contiguous run per thread, and keeps the threads awake for the
/// next call. It is for steps that take microseconds and follow each other closely, between which
/// rayon's threads would otherwise fall asleep.
pub(crate) fn map_low_latency<T: Send, R: Send>(
    items: Vec<T>,
    job: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut slots: Vec<_> = items.into_iter().map(|item| (Some(item), None)).collect();
    let run = |slots: &mut [(Option<T>, Option<R>)]| {
        slots.iter_mut().for_each(|(item, result)| *result = item.take().map(&job));
    };
    let len = slots.len().div_ceil(rayon::current_num_threads()).max(1);
    let caller = rayon::current_thread_index();
    let mut runs = slots.chunks_mut(len);
    let own_run = runs.next();
    let n_running = AtomicUsize::new(runs.len());
    rayon::in_place_scope(|scope| {
        for slots in runs {
            scope.spawn(|_| {
                run(slots);
                n_running.fetch_sub(1, Relaxed);
                stay_awake(caller);
            });
        }
        own_run.map(run);
        spin_while(rayon::yield_local, || n_running.load(Relaxed) > 0);
    });
    slots.into_iter().filter_map(|(_, result)| result).collect()
}

/// Queues a job that spins in search of more work, so that this thread does not sleep after its
/// current job. The thread `caller` never spins this way, since it has to start the next step.
fn stay_awake(caller: Option<usize>) {
    thread_local!(static IS_STAYING_AWAKE: Cell<bool> = const { Cell::new(false) });
    let may_spin = move || rayon::current_thread_index() != caller && !IS_STAYING_AWAKE.get();
    if may_spin() {
        rayon::spawn(move || {
            if may_spin() {
                IS_STAYING_AWAKE.set(true);
                spin_while(rayon::yield_now, || true);
                IS_STAYING_AWAKE.set(false);
            }
        });
    }
}

/// Runs pending rayon jobs while `condition` holds, and gives up after [`SPIN_TIME`] without any.
fn spin_while(run_pending_job: fn() -> Option<Yield>, condition: impl Fn() -> bool) {
    let mut idle_since = Instant::now();
    while condition() && idle_since.elapsed() < SPIN_TIME {
        if run_pending_job() == Some(Yield::Executed) {
            idle_since = Instant::now();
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
