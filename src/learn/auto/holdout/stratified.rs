//! Stratified folds and samples, in which each class, or each range of a numeric target, has its
//! share of the rows.

use rand_mt::Mt;

use crate::data::key;

/// For folds, the rows are sorted by value and then shuffled within runs of about this many rows
/// for each fold. Longer runs would be more random, and less evenly stratified.
const RUN_ROWS_PER_FOLD: usize = 2;
/// For a sample that takes one row in n, a run has about this many times n rows.
const RUN_ROWS_PER_STRIDE: usize = 4;

/// The random number generator of stratified splits. It draws the same numbers as NumPy's
/// `RandomState` with the same seed.
pub struct Shuffler(Mt);

impl Shuffler {
    /// A generator with this seed, of which only the low 32 bits count.
    pub fn new(seed: u64) -> Self {
        Self(Mt::new(seed as u32))
    }

    /// The numbers below `len`, in a random order.
    pub fn permutation(&mut self, len: usize) -> Vec<u32> {
        let mut items: Vec<_> = (0..len as u32).collect();
        (1..len).rev().for_each(|last| items.swap(last, self.up_to(last)));
        items
    }

    /// A uniform integer in `0..=max`, by masking and rejection.
    fn up_to(&mut self, max: usize) -> usize {
        let Some(mask) = u32::MAX.checked_shr((max as u32).leading_zeros()) else { return 0 };
        loop {
            let number = (self.0.next_u32() & mask) as usize;
            if number <= max {
                return number;
            }
        }
    }

    /// A uniform float in `[0, 1)`, from 53 random bits.
    fn unit(&mut self) -> f64 {
        let (high, low) = (u64::from(self.0.next_u32() >> 5), u64::from(self.0.next_u32() >> 6));
        (high << 26 | low) as f64 / (1u64 << 53) as f64
    }

    /// The rows in the order of their values, except that distinct values are shuffled within runs
    /// of about `run_len` rows. Equal values stay together, so one order serves classes and numbers
    /// alike.
    fn shuffled_order(&mut self, values: &[f64], run_len: usize) -> Vec<u32> {
        let mut sort_keys = vec![0; values.len()];
        let mut n_before = 0;
        let value = |row: &u32| key::of(values[*row as usize]);
        for equal_rows in sorted_order(values).chunk_by(|a, b| value(a) == value(b)) {
            let sort_key = key::of((n_before / run_len) as f64 + self.unit());
            equal_rows.iter().for_each(|&row| sort_keys[row as usize] = sort_key);
            n_before += equal_rows.len();
        }
        let mut rows = self.permutation(values.len());
        rows.sort_by_cached_key(|&row| sort_keys[row as usize]);
        rows
    }
}

fn sorted_order(values: &[f64]) -> Vec<u32> {
    let mut rows: Vec<_> = (0..values.len() as u32).collect();
    rows.sort_by_cached_key(|&row| key::of(values[row as usize]));
    rows
}

/// Assigns each row to a fold, stratified by its class or number in `values`. Without a shuffler,
/// rows are dealt to the folds in order of value.
pub fn stratified_folds(
    values: &[f64],
    n_folds: usize,
    shuffler: Option<&mut Shuffler>,
) -> Vec<u32> {
    let (fold_order, rows) = match shuffler {
        Some(shuffler) => (
            shuffler.permutation(n_folds),
            shuffler.shuffled_order(values, RUN_ROWS_PER_FOLD * n_folds.max(1)),
        ),
        None => ((0..n_folds as u32).collect(), sorted_order(values)),
    };
    let mut folds = vec![0; values.len()];
    rows.iter().zip(fold_order.iter().cycle()).for_each(|(&row, &fold)| folds[row as usize] = fold);
    folds
}

/// The sorted indices of up to `count` rows, spread evenly over the order of `values`. If the
/// values `are_classes`, a class's only row is left out unless there are too few other rows.
pub fn stratified_sample(
    values: &[f64],
    count: usize,
    are_classes: bool,
    shuffler: &mut Shuffler,
) -> Vec<u32> {
    if count == 0 || values.is_empty() {
        return Vec::new();
    }
    let mut rows =
        shuffler.shuffled_order(values, RUN_ROWS_PER_STRIDE * values.len().div_ceil(count));
    if are_classes {
        let classes = rows.chunk_by(|&a, &b| values[a as usize] == values[b as usize]);
        let not_alone: Vec<_> =
            classes.filter(|class| class.len() > 1).flatten().copied().collect();
        if not_alone.len() >= count {
            rows = not_alone;
        }
    }
    let count = count.min(rows.len());
    let start = shuffler.up_to(rows.len() - 1);
    let mut sample: Vec<_> =
        (0..count).map(|index| rows[(index * rows.len() + start) / count]).collect();
    sample.sort_unstable();
    sample
}
