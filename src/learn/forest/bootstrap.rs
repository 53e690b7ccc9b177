//! Drawing rows with replacement, each with a probability proportional to its weight.

use crate::learn::boosting::HoldOut;
use crate::rng::{Purpose, Rng};

/// The bootstrap samples of all trees in a forest. A sample depends only on the seed and the tree's
/// index, so it can be drawn again and need not be stored.
pub(crate) struct Bootstrap {
    n_rows: usize,
    n_draws: usize,
    seed: u64,
    /// Running totals of the weights, scaled to end at `n_rows`. Empty if the weights are equal.
    cumulative_weights: Vec<f64>,
    /// For each integer, the first row whose cumulative weight exceeds it. A draw starts from
    /// there, and so needs no binary search.
    guide: Vec<u32>,
    /// Tree `i` leaves out fold `i % folds.len()`. This is empty except in pilot fits on grouped
    /// rows.
    folds: Vec<HoldOut>,
}

impl Bootstrap {
    pub fn new(n_rows: usize, weights: Option<&[f64]>, n_draws: usize, seed: u64) -> Self {
        let unequal = weights.filter(|weights| weights.iter().any(|weight| *weight != weights[0]));
        let weights = unequal.unwrap_or_default();
        let total: f64 = weights.iter().sum();
        let mut sum = 0.0;
        let end = |weight: &f64| {
            sum += weight;
            sum / total * n_rows as f64
        };
        let cumulative_weights: Vec<_> = weights.iter().map(end).collect();
        let first_after =
            |position| cumulative_weights.partition_point(|&end| end <= position as f64) as u32;
        let guide = (0..cumulative_weights.len()).map(first_after).collect();
        Self { n_rows, n_draws, seed, cumulative_weights, guide, folds: Vec::new() }
    }

    pub(in crate::learn) fn with_folds(self, folds: Vec<HoldOut>) -> Self {
        Self { folds, ..self }
    }

    fn fold_of(&self, index: usize) -> Option<&HoldOut> {
        self.folds.get(index.checked_rem(self.folds.len())?)
    }

    /// For each row, whether the tree with this index is scored on it: whether the row is out of
    /// bag, or with folds, whether the tree's fold scores it.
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
            if !self.cumulative_weights.is_empty() {
                let position = row as f64 + rng.unit();
                row = self.guide[row] as usize;
                while row + 1 < self.n_rows && self.cumulative_weights[row] <= position {
                    row += 1;
                }
            }
            copies[row] += 1;
        }
        if let Some(HoldOut { excluded, .. }) = self.fold_of(index) {
            excluded.iter().for_each(|&row| copies[row as usize] = 0);
            // The first row outside the fold is always kept, in case all draws fell in the fold.
            let first = (0..self.n_rows).find(|&row| excluded.get(row) != Some(&(row as u32)));
            let first = first.unwrap_or(0);
            copies[first] = copies[first].max(1);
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
