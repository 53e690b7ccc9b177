//! Merging a column's values into a few bins of about equal counts.

use super::codes::PADDING;
use super::key;
use super::rank::Ranker;
use crate::Result;
use crate::error::ensure;
use crate::math::threshold_between;
use crate::rng::{Purpose, Rng};

/// The most bins that a feature can have in boosting. With an extra bin for missing values, a bin
/// index still fits in a byte.
pub const MAX_BINS: usize = 255;
/// Edges are set by a sample of at most this many rows.
pub(super) const MAX_SAMPLED: usize = 1 << 16;
/// The number of binary searches that run interleaved, so that their memory loads overlap.
const INTERLEAVED_SEARCHES: usize = 8;

pub(crate) fn check_max_bins(max_bins: usize) -> Result<()> {
    ensure!((2..=MAX_BINS).contains(&max_bins), "max_bins must be from 2 to {MAX_BINS}");
    Ok(())
}

/// Samples [`MAX_SAMPLED`] rows of a larger table, in order. The table is divided into that many
/// equal ranges, and one row is drawn from each.
pub(super) fn sample(n_rows: usize) -> impl Iterator<Item = usize> {
    let mut rng = Rng::stream(0, Purpose::Bins, 0);
    (0..MAX_SAMPLED).map(move |index| (index * n_rows + rng.below(n_rows)) / MAX_SAMPLED)
}

/// The upper edge of each bin, for the keys that `ranker` has just ranked. The last edge is
/// `f64::MAX`. If there are fewer keys than `n_rows`, the last key also stands for all the
/// remaining rows, as zero does in a sparse column.
pub(super) fn edges(ranker: &Ranker, n_rows: usize, max_bins: usize) -> Vec<f64> {
    let ranks = &ranker.ranks;
    let mut counts = vec![0; ranker.distinct.len()];
    if counts.len() > max_bins {
        ranks.iter().for_each(|&rank| counts[rank as usize] += 1);
        counts[ranks[ranks.len() - 1] as usize] += n_rows - ranks.len();
    }
    let present = ranker.present();
    let edge =
        |last: usize| threshold_between([present[last], present[last + 1]].map(key::value), 0.5);
    let lasts = last_value_of_each_bin(&counts[..present.len()], max_bins);
    lasts.into_iter().map(edge).chain([f64::MAX]).collect()
}

/// The edges that give each of these increasing keys a bin of its own.
pub(super) fn edge_for_each(keys: &[i64]) -> Vec<f64> {
    let between = |pair: &[i64]| threshold_between([pair[0], pair[1]].map(key::value), 0.5);
    keys.windows(2).map(between).chain([f64::MAX]).collect()
}

/// The bin of each key that `ranker` has just ranked. Missing values get an extra last bin.
pub(super) fn of_ranks(ranker: &Ranker, edges: &[f64]) -> Vec<u8> {
    let mut bin_of = Vec::new();
    ThresholdSearch::new(edges.iter().copied()).append_bins(&ranker.distinct, &mut bin_of);
    let mut bins = Vec::with_capacity(ranker.ranks.len() + PADDING);
    bins.extend(ranker.ranks.iter().map(|&rank| bin_of[rank as usize]));
    bins
}

/// For each bin but the last, the index in `counts` of its last distinct value. A *common* value,
/// which has enough rows to fill an average bin, gets a bin to itself. The other values share the
/// remaining bins about equally.
fn last_value_of_each_bin(counts: &[usize], max_bins: usize) -> Vec<usize> {
    let total: usize = counts.iter().sum();
    let is_common = |count: usize| count * max_bins >= total;
    let mut n_common = counts.iter().filter(|&&count| is_common(count)).count();
    let mut n_uncommon_rows: usize = counts.iter().filter(|&&count| !is_common(count)).sum();
    let (mut lasts, mut n_rows_in_bin) = (Vec::new(), 0);
    for (position, pair) in counts.windows(2).enumerate() {
        let n_bins_left = max_bins - lasts.len();
        if is_common(pair[0]) {
            n_common -= 1;
        } else {
            n_rows_in_bin += pair[0];
        }
        let is_full = n_rows_in_bin * n_bins_left.saturating_sub(n_common) >= n_uncommon_rows;
        let has_a_bin_for_each = counts.len() - position <= n_bins_left;
        if n_bins_left > 1 && (is_full || has_a_bin_for_each || pair.iter().any(|&c| is_common(c)))
        {
            lasts.push(position);
            n_uncommon_rows -= std::mem::take(&mut n_rows_in_bin);
        }
    }
    lasts
}

/// Up to 255 increasing thresholds, padded for a branchless binary search.
#[derive(Debug)]
pub(crate) struct ThresholdSearch {
    keys: [i64; 256],
    first_step: usize,
}

impl ThresholdSearch {
    pub fn new(thresholds: impl Iterator<Item = f64>) -> Self {
        let (mut keys, mut len) = ([key::MISSING; 256], 0usize);
        for threshold in thresholds {
            keys[len] = key::of(threshold);
            len += 1;
        }
        Self { keys, first_step: (len + 1).next_power_of_two() / 2 }
    }

    /// Calls `visit` with each key's position, and the number of thresholds below it.
    #[inline(always)]
    pub fn count_below(&self, keys: &[i64], mut visit: impl FnMut(usize, u8)) {
        let (groups, rest) = keys.as_chunks::<INTERLEAVED_SEARCHES>();
        for (index, group) in groups.iter().enumerate() {
            let counts = self.search(group);
            (0..INTERLEAVED_SEARCHES)
                .for_each(|lane| visit(index * INTERLEAVED_SEARCHES + lane, counts[lane] as u8));
        }
        for (position, &key) in (keys.len() - rest.len()..).zip(rest) {
            visit(position, self.search(&[key])[0] as u8);
        }
    }

    /// Appends the number of thresholds below each key.
    pub(super) fn append_bins(&self, keys: &[i64], bins: &mut Vec<u8>) {
        let start = bins.len();
        bins.resize(start + keys.len(), 0);
        let new = &mut bins[start..];
        self.count_below(keys, |position, bin| new[position] = bin);
    }

    #[inline(always)]
    fn search<const N: usize>(&self, keys: &[i64; N]) -> [usize; N] {
        let (mut counts, mut step) = ([0; N], self.first_step);
        while step > 0 {
            for (count, &key) in counts.iter_mut().zip(keys) {
                let is_below = self.keys[(*count + step - 1) % 256] < key;
                *count = std::hint::select_unpredictable(is_below, *count + step, *count);
            }
            step /= 2;
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]
        #[test]
        fn each_value_lies_within_its_bin(
            values in prop::collection::vec(
                prop_oneof![Just(0.0), Just(f64::NAN), -9.0..9.0, (0..9).prop_map(f64::from)],
                1..600,
            ),
            max_bins in 2usize..=255,
        ) {
            let mut ranker = Ranker::default();
            let keys: Vec<_> = values.iter().copied().map(key::of).collect();
            ranker.rank(&keys);
            let edges = edges(&ranker, keys.len(), max_bins);
            let n_distinct = ranker.distinct.iter().filter(|&&key| key != key::MISSING).count();
            prop_assert!(edges.len() <= max_bins);
            prop_assert!(n_distinct > max_bins || edges.len() == n_distinct.max(1));
            for (value, bin) in values.iter().zip(of_ranks(&ranker, &edges)) {
                let expected = edges.iter().position(|edge| value <= edge).unwrap_or(edges.len());
                prop_assert_eq!(bin as usize, expected);
            }
        }
    }
}
