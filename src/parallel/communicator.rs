//! Collective operations for data-parallel training, in which each worker process holds some of the
//! rows and all of them run the same fit.

/// How a worker reaches the others. All workers make the same calls in the same order.
pub trait AllReduce: Sync {
    /// This worker's index, from zero.
    fn rank(&self) -> usize;
    /// The number of workers.
    fn n_workers(&self) -> usize;
    /// Replaces each number by its sum over all workers. After a failure the numbers are left as
    /// they were, and whoever started the fit must cancel it and drop its result.
    fn sum(&self, numbers: &mut [i64]);
}

/// The workers of a fit. In a local fit there is one, and every operation does nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Communicator<'a>(pub Option<&'a dyn AllReduce>);

impl Communicator<'_> {
    pub fn is_local(self) -> bool {
        self.0.is_none()
    }

    /// How many of `n_tasks` may run at once if each of them communicates. All workers must send
    /// their messages in the same order, so in a distributed fit only one may.
    pub fn max_concurrent(self, n_tasks: usize) -> usize {
        if self.is_local() { n_tasks } else { 1 }
    }

    pub fn all_reduce_sum(self, numbers: &mut [i64]) {
        self.0.inspect(|workers| workers.sum(numbers));
    }

    /// Every worker's numbers, one worker after another.
    fn all_gather(self, numbers: &[f64]) -> Vec<f64> {
        let Some(workers) = self.0 else { return numbers.to_vec() };
        // A float travels as its bits, to which every other worker adds zero.
        let mut all = vec![0; workers.n_workers() * numbers.len()];
        let own = all[workers.rank() * numbers.len()..].iter_mut();
        own.zip(numbers).for_each(|(bits, number)| *bits = number.to_bits() as i64);
        workers.sum(&mut all);
        all.into_iter().map(|bits| f64::from_bits(bits as u64)).collect()
    }

    /// Replaces each item by the `merge` of all workers' items. They are merged in the order of the
    /// ranks, so that every worker gets the same bits.
    pub fn all_reduce<T: Message<N>, const N: usize>(
        self,
        items: &mut [T],
        merge: impl Fn(T, T) -> T,
    ) {
        if self.is_local() {
            return;
        }
        let all = self.all_gather(&Vec::from_iter(items.iter().flat_map(|item| item.to_floats())));
        let n_items = items.len();
        for (index, item) in items.iter_mut().enumerate() {
            let of_workers = all.as_chunks().0[index..].iter().step_by(n_items);
            *item = of_workers.copied().map(T::from_floats).reduce(&merge).unwrap_or(*item);
        }
    }

    pub fn sum<const N: usize>(self, mut numbers: [f64; N]) -> [f64; N] {
        self.all_reduce(&mut numbers, |a, b| a + b);
        numbers
    }

    pub fn max<const N: usize>(self, mut numbers: [f64; N]) -> [f64; N] {
        self.all_reduce(&mut numbers, f64::max);
        numbers
    }

    pub fn min(self, number: f64) -> f64 {
        -self.max([-number])[0]
    }

    /// The sum of all workers' counts.
    pub fn count(self, own: usize) -> usize {
        self.sum([own as f64])[0] as usize
    }

    /// Whether the condition holds on any worker.
    pub fn any(self, holds: bool) -> bool {
        self.count(holds.into()) > 0
    }

    /// The first worker's number.
    pub fn broadcast(self, number: f64) -> f64 {
        self.all_gather(&[number])[0]
    }

    /// The total number of rows on the workers of lower rank. `n_rows` is this worker's own number.
    pub fn rows_before(self, n_rows: usize) -> usize {
        let rank = self.0.map_or(0, AllReduce::rank);
        self.all_gather(&[n_rows as f64])[..rank].iter().sum::<f64>() as usize
    }
}

/// A value that can be sent to other workers as `N` floats.
pub(crate) trait Message<const N: usize>: Copy {
    fn to_floats(self) -> [f64; N];
    fn from_floats(floats: [f64; N]) -> Self;
}

impl Message<1> for f64 {
    fn to_floats(self) -> [f64; 1] {
        [self]
    }

    fn from_floats([number]: [f64; 1]) -> Self {
        number
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::on_cluster;

    #[test]
    fn every_worker_gets_the_result_of_reducing_in_the_order_of_ranks() {
        let numbers = [1e16, 1.0, -1e16, 3.0];
        let results = on_cluster(numbers.len(), |rank, communicator| {
            let own = numbers[rank];
            let rows_before = communicator.rows_before(10 + rank);
            let [sum, n_workers] = communicator.sum([own, 1.0]);
            let extremes = [communicator.min(own), communicator.max([own])[0]];
            let any = [communicator.any(rank == 2), communicator.any(false)];
            (rows_before, (sum, n_workers, extremes, any, communicator.broadcast(own)))
        });
        for ((rows_before, shared), expected) in results.into_iter().zip([0, 10, 21, 33]) {
            assert_eq!(rows_before, expected);
            assert_eq!(shared, (3.0, 4.0, [-1e16, 1e16], [true, false], 1e16));
        }
    }
}
