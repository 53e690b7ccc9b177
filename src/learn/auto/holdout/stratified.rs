//! Random folds and samples in which each class, or each quantile of a number, has its share.

use rand_mt::Mt;

use crate::data::key;

/// Values are shuffled only within runs of about this many rows for each fold, or for each row that a
/// sample skips. Longer runs would be more random, and less evenly stratified.
const RUN_ROWS_PER_FOLD: usize = 2;
const RUN_ROWS_PER_STRIDE: usize = 4;

/// The random numbers of stratified splits. They are those of NumPy's `RandomState` with the same seed.
pub struct Shuffler(Mt);

impl Shuffler {
    /// Only the low 32 bits of the seed count.
    pub fn new(seed: u64) -> Self {
        Self(Mt::new(seed as u32))
    }

    /// The numbers below `len`, in a random order.
    pub fn permutation(&mut self, len: usize) -> Vec<u32> {
        let mut items: Vec<_> = (0..len as u32).collect();
        (1..len).rev().for_each(|last| items.swap(last, self.up_to(last)));
        items
    }

    /// Uniform on `0..=max`, by rejecting larger numbers of as many bits.
    fn up_to(&mut self, max: usize) -> usize {
        let Some(mask) = u32::MAX.checked_shr((max as u32).leading_zeros()) else { return 0 };
        loop {
            let number = (self.0.next_u32() & mask) as usize;
            if number <= max {
                return number;
            }
        }
    }

    /// Uniform on `[0, 1)`, from 27 and 26 random bits.
    fn unit(&mut self) -> f64 {
        let (high, low) = (u64::from(self.0.next_u32() >> 5), u64::from(self.0.next_u32() >> 6));
        (high << 26 | low) as f64 / (1u64 << 53) as f64
    }

    /// The rows in the order of their values, except that distinct values are shuffled within runs of
    /// about `run_len` rows. Equal values stay together, so one order serves classes and numbers alike.
    fn rough_order(&mut self, values: &[f64], run_len: usize) -> Vec<u32> {
        let (mut sort_keys, mut n_before) = (vec![0; values.len()], 0);
        let value = |row: &u32| key::of(values[*row as usize]);
        for equal_rows in exact_order(values).chunk_by(|a, b| value(a) == value(b)) {
            let sort_key = key::of((n_before / run_len) as f64 + self.unit());
            equal_rows.iter().for_each(|&row| sort_keys[row as usize] = sort_key);
            n_before += equal_rows.len();
        }
        let mut rows = self.permutation(values.len());
        rows.sort_by_cached_key(|&row| sort_keys[row as usize]);
        rows
    }
}

fn exact_order(values: &[f64]) -> Vec<u32> {
    let mut rows: Vec<_> = (0..values.len() as u32).collect();
    rows.sort_by_cached_key(|&row| key::of(values[row as usize]));
    rows
}

/// Each row's fold, given its class or number. Without a shuffler, rows are dealt in order of value.
pub fn stratified_folds(
    values: &[f64],
    n_folds: usize,
    shuffler: Option<&mut Shuffler>,
) -> Vec<u32> {
    let (fold_order, rows) = match shuffler {
        Some(shuffler) => (
            shuffler.permutation(n_folds),
            shuffler.rough_order(values, RUN_ROWS_PER_FOLD * n_folds.max(1)),
        ),
        None => ((0..n_folds as u32).collect(), exact_order(values)),
    };
    let mut folds = vec![0; values.len()];
    rows.iter().zip(fold_order.iter().cycle()).for_each(|(&row, &fold)| folds[row as usize] = fold);
    folds
}

/// Up to `count` rows in increasing order, spread evenly over the order of `values`. If those
/// `are_classes`, the only row of a class is taken only if the others are too few.
pub fn stratified_sample(
    values: &[f64],
    count: usize,
    are_classes: bool,
    shuffler: &mut Shuffler,
) -> Vec<u32> {
    if count == 0 || values.is_empty() {
        return Vec::new();
    }
    let mut rows = shuffler.rough_order(values, RUN_ROWS_PER_STRIDE * values.len().div_ceil(count));
    if are_classes {
        let classes = rows.chunk_by(|&a, &b| values[a as usize] == values[b as usize]);
        let not_alone: Vec<_> =
            classes.filter(|class| class.len() > 1).flatten().copied().collect();
        if not_alone.len() >= count {
            rows = not_alone;
        }
    }
    let (count, start) = (count.min(rows.len()), shuffler.up_to(rows.len() - 1));
    let mut sample: Vec<_> =
        (0..count).map(|index| rows[(index * rows.len() + start) / count]).collect();
    sample.sort_unstable();
    sample
}
