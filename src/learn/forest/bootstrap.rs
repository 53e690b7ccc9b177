//! Drawing rows with replacement, each with a chance in proportion to its weight.

use crate::learn::boosting::HoldOut;
use crate::rng::{Purpose, Rng};

pub(crate) struct Bootstrap {
    n_rows: usize,
    n_draws: usize,
    seed: u64,
    /// Running totals of the weights, scaled to end at `n_rows`. Empty if the weights are equal.
    ends: Vec<f64>,
    /// The first row that ends after each whole number, so that a draw needs no binary search.
    guide: Vec<u32>,
    /// The trees take turns to leave these out. Empty in an ordinary forest.
    folds: Vec<HoldOut>,
}

impl Bootstrap {
    pub fn new(n_rows: usize, weights: Option<&[f64]>, n_draws: usize, seed: u64) -> Self {
        let unequal = weights.filter(|weights| weights.iter().any(|weight| *weight != weights[0]));
        let weights = unequal.unwrap_or_default();
        let (total, mut sum) = (weights.iter().sum::<f64>(), 0.0);
        let end = |weight: &f64| {
            sum += weight;
            sum / total * n_rows as f64
        };
        let ends: Vec<_> = weights.iter().map(end).collect();
        let first_after = |mark| ends.partition_point(|&end| end <= mark as f64) as u32;
        let guide = (0..ends.len()).map(first_after).collect();
        Self { n_rows, n_draws, seed, ends, guide, folds: Vec::new() }
    }

    pub(in crate::learn) fn with_folds(self, folds: Vec<HoldOut>) -> Self {
        Self { folds, ..self }
    }

    fn fold_of(&self, index: usize) -> Option<&HoldOut> {
        self.folds.get(index.checked_rem(self.folds.len())?)
    }

    /// Whether the tree with this index can be scored on each row.
    pub fn scored(&self, index: usize) -> Vec<bool> {
        let Some(fold) = self.fold_of(index) else {
            let mut copies = Vec::new();
            self.draw(index, &mut copies);
            return copies.into_iter().map(|copies| copies == 0).collect();
        };
        (0..self.n_rows as u32).map(|row| fold.scored.binary_search(&row).is_ok()).collect()
    }

    /// Sets how often each row is drawn for the tree with this index.
    pub fn draw(&self, index: usize, copies: &mut Vec<u32>) {
        let mut rng = Rng::stream(self.seed, Purpose::Rows, index);
        copies.clear();
        copies.resize(self.n_rows, 0);
        for _ in 0..self.n_draws {
            let mut row = rng.below(self.n_rows);
            if !self.ends.is_empty() {
                let mark = row as f64 + rng.unit();
                row = self.guide[row] as usize;
                while row + 1 < self.n_rows && self.ends[row] <= mark {
                    row += 1;
                }
            }
            copies[row] += 1;
        }
        if let Some(HoldOut { excluded, .. }) = self.fold_of(index) {
            excluded.iter().for_each(|&row| copies[row as usize] = 0);
            // A tree needs a row, even if all draws fell in its fold.
            let first = (0..self.n_rows).find(|&row| excluded.get(row) != Some(&(row as u32)));
            copies[first.unwrap_or(0)] = copies[first.unwrap_or(0)].max(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_drawn_in_proportion_to_their_weights() {
        let (weights, mut copies) = ([0.01, 5.0, 0.99, 1.0, 3.0], Vec::new());
        Bootstrap::new(5, Some(&weights), 100_000, 0).draw(0, &mut copies);
        for (copies, weight) in copies.into_iter().zip(weights) {
            let expected = weight * 10_000.0;
            assert!((f64::from(copies) - expected).abs() < 4.0 * expected.sqrt());
        }
    }
}
