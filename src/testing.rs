//! Helpers that the unit tests share.

use std::sync::{Barrier, Mutex};

use proptest::test_runner::{Config, RngSeed};

use crate::parallel::{AllReduce, Communicator};
use crate::rng::{Purpose, Rng};

/// A proptest configuration that generates the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

pub fn rng(seed: u64) -> Rng {
    Rng::stream(seed, Purpose::Rows, 0)
}

/// Runs `$body` with `$simd` bound to the token of each instruction set that this CPU has.
macro_rules! for_each_simd {
    ($simd:ident => $body:expr) => {
        for set in $crate::InstructionSet::available() {
            $crate::simd::with_simd!(set, $simd => $body);
        }
    };
}
pub(crate) use for_each_simd;

/// Runs `job` on a new pool with this many threads.
pub fn on_threads<T: Send>(n_threads: usize, job: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(n_threads).build().unwrap().install(job)
}

/// One thread that stands for a worker of a cluster.
struct Worker<'a> {
    rank: usize,
    messages: &'a [Mutex<Vec<i64>>],
    barrier: &'a Barrier,
}

impl AllReduce for Worker<'_> {
    fn rank(&self) -> usize {
        self.rank
    }

    fn n_workers(&self) -> usize {
        self.messages.len()
    }

    fn sum(&self, numbers: &mut [i64]) {
        *self.messages[self.rank].lock().unwrap() = numbers.to_vec();
        self.barrier.wait();
        for (index, number) in numbers.iter_mut().enumerate() {
            *number = self.messages.iter().map(|message| message.lock().unwrap()[index]).sum();
        }
        self.barrier.wait();
    }
}

/// Runs `job` on each worker, with its rank, and returns the results in the order of the ranks.
pub fn on_cluster<T: Send>(
    n_workers: usize,
    job: impl Fn(usize, Communicator) -> T + Sync,
) -> Vec<T> {
    let messages = &Vec::from_iter((0..n_workers).map(|_| Mutex::default()));
    let (barrier, job) = (&Barrier::new(n_workers), &job);
    std::thread::scope(|scope| {
        let spawn = |rank| {
            scope.spawn(move || job(rank, Communicator(Some(&Worker { rank, messages, barrier }))))
        };
        let threads: Vec<_> = (0..n_workers).map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}
