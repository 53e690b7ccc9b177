//! Running a list of tasks on several threads, which is called a *step*.
//!
//! Fitting runs all its parallel work this way, for two reasons. A boosted tree's steps take
//! microseconds, and rayon's threads would fall asleep between them. And a task must know its share
//! of the threads, so that it can plan steps of its own.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rayon::{Scope, Yield};

/// How long an idle thread spins before it may sleep. Waking a sleeping thread would take a good
/// part of this time.
const SPIN_TIME: Duration = Duration::from_micros(300);
/// Work of fewer CPU cycles than this is not worth another thread.
const MIN_CYCLES_PER_THREAD: usize = 6000;

/// The threads of a step, which are shared among the workers that still have tasks.
pub(super) struct Step {
    n_threads: usize,
    n_running: AtomicUsize,
}

/// What a thread is doing.
#[derive(Clone)]
pub(super) enum Activity {
    Idle,
    StayingAwake,
    Working(Arc<Step>),
    Waiting(Arc<Step>),
}

thread_local!(static ACTIVITY: RefCell<Activity> = const { RefCell::new(Activity::Idle) });

impl Step {
    pub(super) fn new(n_threads: usize, n_workers: usize) -> Arc<Self> {
        Arc::new(Self { n_threads, n_running: n_workers.into() })
    }
}

impl Activity {
    /// Runs `job` as this activity. The former one is restored even if it panics.
    pub(super) fn run<R>(self, job: impl FnOnce() -> R) -> R {
        struct Restore(Activity);
        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVITY.with_borrow_mut(|activity| std::mem::swap(activity, &mut self.0));
            }
        }
        let _restore = Restore(ACTIVITY.replace(self));
        job()
    }
}

/// The threads that the current task may use: those of the rayon pool, or its share of them inside
/// a step. The share grows as other workers finish, so no result may depend on it.
pub(crate) fn n_threads() -> usize {
    ACTIVITY.with_borrow(|activity| match activity {
        Activity::Working(step) => (step.n_threads / step.n_running.load(Relaxed).max(1)).max(1),
        _ => rayon::current_num_threads(),
    })
}

/// How many threads are worth using for work of about this many CPU cycles.
pub(crate) fn threads_for(cycles: usize) -> usize {
    (cycles / MIN_CYCLES_PER_THREAD).clamp(1, n_threads())
}

/// Divides `0..len` into `n_parts` ranges whose lengths differ by at most one.
pub(crate) fn divide(len: usize, n_parts: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    (0..n_parts).map(move |part| part * len / n_parts..(part + 1) * len / n_parts)
}

/// Maps `job` over `tasks` on all the threads that the current task may use.
pub(crate) fn map<T: Send, R: Send>(
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    map_init(n_threads(), tasks, |(), task| job(task))
}

/// Maps `job` over many small tasks of equal size, with one run of them for each of `n_threads`.
pub(crate) fn map_runs<T: Send, R: Send>(
    n_threads: usize,
    tasks: impl Iterator<Item = T>,
    job: impl Fn(T) -> R + Sync,
) -> impl Iterator<Item = R> {
    let mut tasks = Vec::from_iter(tasks).into_iter();
    let runs = divide(tasks.len(), n_threads.min(tasks.len()));
    let runs: Vec<Vec<_>> = runs.map(|run| tasks.by_ref().take(run.len()).collect()).collect();
    map_init(n_threads, runs.into_iter(), |(), run| Vec::from_iter(run.into_iter().map(&job)))
        .into_iter()
        .flatten()
}

/// As [`map_with_workers`], with this many new workspaces.
pub(crate) fn map_init<W: Default + Send, T: Send, R: Send>(
    n_workers: usize,
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    map_with_workers(&mut Vec::from_iter((0..n_workers).map(|_| W::default())), tasks, job)
}

/// Maps `job` over `tasks`, and returns the results in the order of the tasks. Each of `workers` is
/// the workspace of one thread, which takes the next task whenever it is free.
pub(crate) fn map_with_workers<W: Send, T: Send, R: Send>(
    workers: &mut [W],
    tasks: impl Iterator<Item = T> + Send,
    job: impl Fn(&mut W, T) -> R + Sync,
) -> Vec<R> {
    let n_workers = workers.len().min(tasks.size_hint().1.unwrap_or(usize::MAX));
    if n_workers <= 1 {
        return tasks.map(|task| job(&mut workers[0], task)).collect();
    }
    #[cfg(feature = "projection")]
    if super::projection::is_running() {
        return super::projection::map(&mut workers[..n_workers], tasks, job);
    }
    let mut tasks = tasks.enumerate();
    // Each worker is handed its first task, so that they do not all wait for the queue at once.
    let mut slots: Vec<_> =
        workers.iter_mut().zip(&mut tasks).map(|(w, first)| (w, Some(first), Vec::new())).collect();
    let queue = Mutex::new(tasks);
    let mut runs: Vec<_> = (slots.iter_mut())
        .map(|(worker, first, results)| {
            || {
                let claimed =
                    std::iter::from_fn(|| first.take().or_else(|| queue.lock().ok()?.next()));
                *results = claimed.map(|(position, task)| (position, job(worker, task))).collect();
            }
        })
        .collect();
    run_together(&mut Vec::from_iter(runs.iter_mut().map(|run| run as _)));
    let mut results: Vec<_> = slots.into_iter().flat_map(|(_, _, results)| results).collect();
    results.sort_unstable_by_key(|(position, _)| *position);
    results.into_iter().map(|(_, result)| result).collect()
}

type Job<'a> = &'a mut (dyn FnMut() + Send);

/// Runs the first job on this thread and the others on the pool, and waits for all.
fn run_together(jobs: &mut [Job]) {
    let step = Step::new(n_threads(), jobs.len());
    Activity::Waiting(step.clone()).run(|| {
        rayon::in_place_scope(|scope| {
            spread(scope, &step, jobs);
            stay_awake();
        });
    });
}

/// Passes half of the jobs to another thread, which does the same, until one is left to run here.
fn spread<'s>(scope: &Scope<'s>, step: &'s Arc<Step>, mut jobs: &'s mut [Job]) {
    while jobs.len() > 1 {
        let passed = jobs.split_off_mut(jobs.len() / 2..).unwrap_or_default();
        scope.spawn(|scope| {
            spread(scope, step, passed);
            // A job that spins keeps this thread from sleeping before the next step.
            if ACTIVITY.with_borrow(|activity| !matches!(activity, Activity::StayingAwake)) {
                rayon::spawn(stay_awake);
            }
        });
    }
    Activity::Working(step.clone()).run(&mut jobs[0]);
    step.n_running.fetch_sub(1, Relaxed);
}

/// Runs pending jobs, until there has been none for [`SPIN_TIME`] or until the step that this thread
/// waits for is done.
fn stay_awake() {
    let awaited = match ACTIVITY.with_borrow(Activity::clone) {
        Activity::Idle => None,
        Activity::Waiting(step) => Some(step),
        Activity::StayingAwake | Activity::Working(_) => return,
    };
    Activity::StayingAwake.run(|| {
        let mut idle_since = Instant::now();
        while awaited.as_ref().is_none_or(|step| step.n_running.load(Relaxed) > 0)
            && idle_since.elapsed() < SPIN_TIME
        {
            if rayon::yield_now() == Some(Yield::Executed) {
                idle_since = Instant::now();
            }
            std::hint::spin_loop();
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::on_threads;

    #[test]
    fn a_step_gives_the_results_of_a_plain_map() {
        for n_threads in [1, 2, 5] {
            for n_tasks in [0, 1, 2, 3, 4, 300] {
                let expected: Vec<_> = (0..n_tasks).map(|task| task * task).collect();
                let mut tasks_done = vec![0; 3];
                let count_and_square = |count: &mut usize, task: usize| {
                    *count += 1;
                    task * task
                };
                let results = on_threads(n_threads, || {
                    map_with_workers(&mut tasks_done, 0..n_tasks, count_and_square)
                });
                assert_eq!(results, expected);
                assert_eq!(tasks_done.iter().sum::<usize>(), n_tasks);
            }
        }
    }

    #[test]
    fn nested_steps_do_not_wait_for_each_other() {
        let inner = |outer: usize| map_init(3, 0..20, |(), task: usize| task * outer);
        let sums = on_threads(3, || map(0..7, |outer| inner(outer).iter().sum::<usize>()));
        assert_eq!(sums, Vec::from_iter((0..7).map(|outer| 190 * outer)));
    }

    #[test]
    fn workers_share_the_threads() {
        let barrier = std::sync::Barrier::new(2);
        let share = |_| {
            let share = n_threads();
            barrier.wait();
            share
        };
        assert_eq!(on_threads(6, || (map(0..2, share), n_threads())), (vec![3, 3], 6));
    }
}
