//! Processes that each hold some of the rows, and run the same fit in step.

/// How a process reaches the others. All of them make the same calls in the same order.
pub trait Peers: Sync {
    /// This process's place among them, and their number.
    fn place(&self) -> [usize; 2];
    /// Replaces each number by its sum over all processes. If that fails, it leaves them, and
    /// whoever started the fit must cancel it and drop its result.
    fn add_up(&self, numbers: &mut [i64]);
}

/// The processes of a fit. A lone one has no peers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Team<'a>(pub Option<&'a dyn Peers>);

impl Team<'_> {
    pub fn is_alone(self) -> bool {
        self.0.is_none()
    }

    pub fn add_up(self, numbers: &mut [i64]) {
        self.0.inspect(|peers| peers.add_up(numbers));
    }

    /// Folds each process's numbers into the first's, in order, so all get the same bits.
    /// `combine` is also given the number's place.
    pub fn fold(self, numbers: &mut [f64], combine: impl Fn(usize, f64, f64) -> f64) {
        let Some(peers) = self.0 else { return };
        let ([rank, n_processes], len) = (peers.place(), numbers.len());
        let mut all = vec![0; n_processes * len];
        all[rank * len..]
            .iter_mut()
            .zip(&*numbers)
            .for_each(|(bits, x)| *bits = x.to_bits() as i64);
        peers.add_up(&mut all);
        for (place, number) in numbers.iter_mut().enumerate() {
            let each = all[place..].iter().step_by(len).map(|&bits| f64::from_bits(bits as u64));
            *number = each.reduce(|a, b| combine(place, a, b)).unwrap_or(*number);
        }
    }

    /// The rows of the processes before this one, which has `n_rows`.
    pub fn rows_before(self, n_rows: usize) -> usize {
        let [rank, n_processes] = self.0.map_or([0, 1], |peers| peers.place());
        let mut counts = vec![0; n_processes];
        counts[rank] = n_rows as i64;
        self.add_up(&mut counts);
        counts[..rank].iter().sum::<i64>() as usize
    }

    pub fn sums<const N: usize>(self, mut numbers: [f64; N]) -> [f64; N] {
        self.fold(&mut numbers, |_, a, b| a + b);
        numbers
    }
}
