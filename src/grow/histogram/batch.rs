//! Sharing a batch of [`Job`]s among threads.
//!
//! A job that is a small part of the batch runs whole on one thread, which keeps its histograms in
//! that thread's cache. A larger one is divided, and its two stages run in two steps.

use std::cmp::Reverse;

use fearless_simd::Simd;

use super::TreeContext;
use super::job::Job;
use super::node::Method;
use super::row_search::Found;
use super::workspace::{Worker, max_scratch_histograms};
use crate::parallel::{map_with_workers, threads_for};

/// The cycles to partition one row, and to add one row's gradient pair to a sum.
const PARTITIONED_ROW: usize = 3;
const SUMMED_ROW: usize = 3;
/// The cycles that any task takes besides its work, mostly to read what other threads wrote.
const TASK_OVERHEAD: usize = 4000;
/// Threads finish at about the same time if each has this many tasks.
const TASKS_PER_THREAD: usize = 3;
/// A job is divided that finely only into tasks of at least this many times their overhead.
const MIN_WORK_PER_OVERHEAD: usize = 8;

/// A job's estimated CPU cycles.
#[derive(Clone, Copy)]
struct Cycles {
    /// To partition and sum the rows, to fill a histogram, and to search.
    rows: usize,
    fill: usize,
    search: usize,
}

impl Cycles {
    fn total(self) -> usize {
        self.rows + self.fill + self.search
    }
}

/// Work that is shared among threads.
#[derive(Clone, Copy)]
struct Load {
    cycles: usize,
    n_threads: usize,
}

impl Load {
    fn new(cycles: usize) -> Self {
        Self { cycles: cycles.max(1), n_threads: threads_for(cycles) }
    }

    /// The threads that a job of these cycles must use, or it would finish after all others.
    fn threads_needed(self, job_cycles: usize) -> usize {
        (job_cycles * self.n_threads).div_ceil(self.cycles)
    }

    /// Into how many tasks to divide a stage of `stage_cycles`, in a job of `job_cycles`.
    fn n_parts(self, job_cycles: usize, stage_cycles: usize, overhead: usize) -> usize {
        let needed = self.threads_needed(job_cycles).min(stage_cycles / overhead);
        let wanted = self.threads_needed(TASKS_PER_THREAD * job_cycles);
        needed
            .max(wanted.min(stage_cycles / overhead / MIN_WORK_PER_OVERHEAD))
            .clamp(1, self.n_threads)
    }
}

/// A job whose stages run in separate steps.
struct Divided<'j, 'r> {
    job: Job<'j, 'r>,
    n_sum_parts: usize,
    /// The cycles of the sum stage and of the search stage.
    cycles: [usize; 2],
}

impl<'a, S: Simd> TreeContext<'a, S> {
    pub(super) fn run_batch<'j>(&self, workers: &mut Vec<Worker>, jobs: Vec<Job<'j, '_>>)
    where
        'a: 'j,
    {
        let mut jobs = Vec::from_iter(jobs.into_iter().map(|job| (self.cycles(&job), job)));
        let load = Load::new(jobs.iter().map(|(cycles, _)| cycles.total()).sum());
        workers.resize_with(workers.len().max(load.n_threads), Worker::default);
        let workers = &mut workers[..load.n_threads];
        let is_local = self.communicator.is_local();
        if is_local {
            // The smallest jobs come last, and fill the gaps. Workers of a cluster keep one order.
            jobs.sort_by_key(|(cycles, _)| Reverse(cycles.total()));
        }
        let (mut whole, mut divided) = (Vec::new(), Vec::new());
        for (cycles, mut job) in jobs {
            let (n_sum_parts, stage_cycles) = self.plan_sums(&mut job, cycles, load);
            let n_search_parts = load.n_parts(cycles.total(), stage_cycles[1], TASK_OVERHEAD);
            if is_local && n_sum_parts == 1 && n_search_parts == 1 {
                whole.push(job);
            } else {
                divided.push(Divided { job, n_sum_parts, cycles: stage_cycles });
            }
        }
        // Whole jobs join the longer step, where the threads' loads even out best.
        let [sum_cycles, search_cycles] =
            [0, 1].map(|stage| divided.iter().map(|each| each.cycles[stage]).sum::<usize>());
        if sum_cycles >= search_cycles {
            self.sum_step(workers, &mut divided, &mut whole);
            let load = Load::new(search_cycles);
            let n_workers = load.n_threads.min(workers.len());
            self.search_step(&mut workers[..n_workers], &mut divided, &mut [], load);
        } else {
            let n_workers = threads_for(sum_cycles).min(workers.len());
            self.sum_step(&mut workers[..n_workers], &mut divided, &mut []);
            self.search_step(workers, &mut divided, &mut whole, load);
        }
    }

    fn cycles(&self, job: &Job) -> Cycles {
        let layout = self.rules.layout;
        let n_drawn = job.rows.drawn.len();
        let n_in_nodes: usize = job.nodes().map(|node| node.n_rows).sum();
        let n_summed = n_drawn * job.summed.n_rows / n_in_nodes.max(1);
        let n_partitioned =
            if job.sibling.is_some() { n_drawn + job.rows.undrawn.len() } else { 0 };
        let has_histogram = job.nodes().any(|node| node.method == Method::Histogram);
        let searched = job.nodes().filter(|node| node.method != Method::None);
        Cycles {
            rows: PARTITIONED_ROW * n_partitioned + SUMMED_ROW * n_summed,
            fill: if has_histogram { layout.cost_to_fill(n_summed) } else { 0 },
            search: searched
                .map(|node| {
                    self.search_size(node.n_rows).cost(layout, node.method == Method::Histogram)
                })
                .sum(),
        }
    }

    /// Chooses in which stage the job's histogram is filled. Returns the number of tasks in the sum
    /// stage, and the cycles of both stages.
    fn plan_sums(&self, job: &mut Job, cycles: Cycles, load: Load) -> (usize, [usize; 2]) {
        let (layout, Cycles { rows, fill, search }) = (self.rules.layout, cycles);
        let max_parts = if job.can_divide_rows(self) { usize::MAX } else { 1 };
        if job.builds_histogram {
            let n_parts =
                load.n_parts(cycles.total(), rows + fill, TASK_OVERHEAD + layout.cost_to_merge());
            let n_parts = n_parts.min(max_parts).min(max_scratch_histograms(layout));
            // Filling by features merges nothing, and scans each block while it is in cache.
            job.fills_by_features = self.communicator.is_local()
                && layout.blocks.len() > n_parts
                && (n_parts == 1 || n_parts < load.threads_needed(cycles.total()));
            if !job.fills_by_features {
                return (n_parts, [rows + fill, search + (n_parts - 1) * layout.cost_to_merge()]);
            }
        }
        (load.n_parts(cycles.total(), rows, TASK_OVERHEAD).min(max_parts), [rows, fill + search])
    }

    fn sum_step<'j, 'r>(
        &self,
        workers: &mut [Worker],
        divided: &mut [Divided<'j, 'r>],
        whole: &mut [Job<'j, 'r>],
    ) where
        'a: 'j,
    {
        let tasks =
            divided.iter_mut().flat_map(|each| each.job.sum_tasks(each.n_sum_parts)).collect();
        let mut results = self.step(workers, tasks, whole, |task, worker| task.run(self, worker));
        for Divided { job, n_sum_parts, .. } in divided.iter_mut() {
            job.finish_sums(results.by_ref().take(*n_sum_parts));
        }
        self.all_reduce(divided.iter_mut().map(|each| &mut each.job), &mut workers[0].message);
    }

    fn search_step<'j, 'r>(
        &self,
        workers: &mut [Worker],
        divided: &mut [Divided<'j, 'r>],
        whole: &mut [Job<'j, 'r>],
        load: Load,
    ) where
        'a: 'j,
    {
        let mut tasks = Vec::new();
        let mut found =
            Vec::from_iter(divided.iter().map(|_| [Found::default(), Found::default()]));
        for (index, Divided { job, cycles: [_, cycles], .. }) in divided.iter_mut().enumerate() {
            job.prepare_searches(self, &mut workers[0]);
            let n_parts = load.n_parts(*cycles, *cycles, TASK_OVERHEAD);
            job.for_each_search_task(self, n_parts, |task| tasks.push((index, task)));
        }
        for (index, part) in self
            .step(workers, tasks, whole, |(index, task), worker| (index, task.run(self, worker)))
        {
            Found::merge_both(&mut found[index], part);
        }
        for (each, found) in divided.iter_mut().zip(found) {
            each.job.finish_searches(self, &mut workers[0], found);
        }
    }

    /// Runs the tasks and then the whole jobs, and returns the tasks' results.
    fn step<'j, T: Send, R: Send>(
        &self,
        workers: &mut [Worker],
        tasks: Vec<T>,
        whole: &mut [Job<'j, '_>],
        run: impl Fn(T, &mut Worker) -> R + Sync,
    ) -> std::iter::Flatten<std::vec::IntoIter<Option<R>>>
    where
        'a: 'j,
    {
        enum Work<T, J> {
            Task(T),
            Whole(J),
        }
        let work = tasks.into_iter().map(Work::Task).chain(whole.iter_mut().map(Work::Whole));
        let results = map_with_workers(workers, work, |worker, work| match work {
            Work::Task(task) => Some(run(task, worker)),
            Work::Whole(job) => {
                job.run(self, worker);
                None
            }
        });
        results.into_iter().flatten()
    }
}
