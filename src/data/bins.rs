//! Merging a column's values into a few bins of about equal counts.

use super::codes::PADDING;
use super::key;
use super::rank::Ranker;
use crate::Result;
use crate::error::ensure;
use crate::math::threshold_between;
use crate::rng::{Purpose, Rng};

/// The most bins of a feature in boosting. With one more for missing values, a bin fits a byte.
pub const MAX_BINS: usize = 255;
/// Edges are set by a sample of at most this many rows.
pub(super) const MAX_SAMPLED: usize = 1 << 16;
/// Searches that go on together, so that their loads overlap.
const GROUP: usize = 8;

pub(crate) fn check_max_bins(max_bins: usize) -> Result<()> {
    ensure!((2..=MAX_BINS).contains(&max_bins), "max_bins must be from 2 to {MAX_BINS}");
    Ok(())
}

/// [`MAX_SAMPLED`] rows of a larger table, in order: one from each of as many equal runs.
pub(super) fn sample(n_rows: usize) -> impl Iterator<Item = usize> {
    let mut rng = Rng::stream(0, Purpose::Bins, 0);
    (0..MAX_SAMPLED).map(move |step| (step * n_rows + rng.below(n_rows)) / MAX_SAMPLED)
}

/// Each bin's upper edge, for the keys just ranked. If those are fewer than `n_rows`, the last key
/// stands for all the remaining rows, as zero does in a sparse column.
/// The last edge is `f64::MAX`.
pub(super) fn edges(ranker: &Ranker, n_rows: usize, max_bins: usize) -> Vec<f64> {
    let (mut counts, ranks) = (vec![0; ranker.distinct.len()], &ranker.ranks);
    if counts.len() > max_bins {
        ranks.iter().for_each(|&rank| counts[rank as usize] += 1);
        counts[ranks[ranks.len() - 1] as usize] += n_rows - ranks.len();
    }
    let present = ranker.present();
    let edge =
        |last: usize| threshold_between([present[last], present[last + 1]].map(key::value), 0.5);
    let lasts = last_of_each_bin(&counts[..present.len()], max_bins);
    lasts.into_iter().map(edge).chain([f64::MAX]).collect()
}

/// The edges of a bin for each of these keys, which increase.
pub(super) fn edge_for_each(keys: &[i64]) -> Vec<f64> {
    let between = |pair: &[i64]| threshold_between([pair[0], pair[1]].map(key::value), 0.5);
    keys.windows(2).map(between).chain([f64::MAX]).collect()
}

/// The bin of each key just ranked, with any missing values in one more.
pub(super) fn of_ranks(ranker: &Ranker, edges: &[f64]) -> Vec<u8> {
    let mut bin_of = Vec::new();
    ThresholdSearch::new(edges.iter().copied()).add_bins(&ranker.distinct, &mut bin_of);
    let mut bins = Vec::with_capacity(ranker.ranks.len() + PADDING);
    bins.extend(ranker.ranks.iter().map(|&rank| bin_of[rank as usize]));
    bins
}

/// Where each bin but the last ends. A value that would fill a bin gets one to itself.
fn last_of_each_bin(counts: &[usize], max_bins: usize) -> Vec<usize> {
    let total: usize = counts.iter().sum();
    let is_common = |count: usize| count * max_bins >= total;
    let mut n_common = counts.iter().filter(|&&count| is_common(count)).count();
    let mut other_rows: usize = counts.iter().filter(|&&count| !is_common(count)).sum();
    let (mut lasts, mut filled) = (Vec::new(), 0);
    for (position, pair) in counts.windows(2).enumerate() {
        let n_bins_left = max_bins - lasts.len();
        if is_common(pair[0]) {
            n_common -= 1;
        } else {
            filled += pair[0];
        }
        let is_full = filled * n_bins_left.saturating_sub(n_common) >= other_rows;
        let has_a_bin_for_each = counts.len() - position <= n_bins_left;
        if n_bins_left > 1 && (is_full || has_a_bin_for_each || pair.iter().any(|&c| is_common(c)))
        {
            lasts.push(position);
            other_rows -= std::mem::take(&mut filled);
        }
    }
    lasts
}

/// Up to 255 increasing thresholds, ready for a search without branches.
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

    /// Calls `found` with each key's position, and the number of thresholds below it.
    #[inline(always)]
    pub fn count_below(&self, keys: &[i64], mut found: impl FnMut(usize, u8)) {
        let (groups, rest) = keys.as_chunks::<GROUP>();
        for (index, group) in groups.iter().enumerate() {
            let counts = self.search(group);
            (0..GROUP).for_each(|lane| found(index * GROUP + lane, counts[lane] as u8));
        }
        for (position, &key) in (keys.len() - rest.len()..).zip(rest) {
            found(position, self.search(&[key])[0] as u8);
        }
    }

    /// Appends the number of thresholds below each key.
    pub(super) fn add_bins(&self, keys: &[i64], bins: &mut Vec<u8>) {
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
