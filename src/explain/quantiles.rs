//! Quantiles of the training targets in a row's leaves.

use std::ops::Range;

use ndarray::Array2;

use crate::data::{Features, key};
use crate::error::ensure;
use crate::model::{LeafTarget, Model};
use crate::predict::walk;
use crate::{Progress, Result};

/// Up to this many targets in an average leaf, sorting them all is faster than a search.
const MAX_SORTED_PER_LEAF: usize = 24;
/// This tolerance keeps rounding errors from skipping a target whose cumulative share is exactly
/// the requested one.
const TOLERANCE: f64 = 1e-12;

impl Model {
    /// Predicts the quantiles at `shares` for each row, as in Meinshausen (2006). They are the
    /// quantiles of the training targets in the row's leaves, with equal weight for each tree. A
    /// leaf that kept no targets counts as one target that equals its value.
    pub fn predict_quantiles(
        &self,
        features: &Features,
        shares: &[f64],
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        self.check_forest_of_numbers()?;
        ensure!(
            !shares.is_empty() && shares.iter().all(|share| (0.0..=1.0).contains(share)),
            "quantiles must be one or more numbers from 0 to 1"
        );
        let n_trees = self.trees.len();
        self.map_key_blocks(features, shares.len(), progress, |keys, quantiles: &mut [f64]| {
            let mut nodes = vec![&self.trees[0].nodes()[0]; keys.n_rows() * n_trees];
            walk(
                &self.trees,
                keys,
                |_| true,
                |pair, leaf| {
                    nodes[pair.row as usize * n_trees + pair.tree as usize] = leaf;
                },
            );
            let (mut values, mut merged) = (Vec::new(), Vec::new());
            for (nodes, quantiles) in nodes.chunks(n_trees).zip(quantiles.chunks_mut(shares.len()))
            {
                let trees = self.trees.iter().zip(nodes);
                values.clear();
                values.extend(
                    trees
                        .clone()
                        .map(|(tree, leaf)| [LeafTarget::single(tree.value(leaf).number())]),
                );
                let kept =
                    trees.map(|(tree, leaf)| tree.leaf_targets(tree.index_of(leaf))).zip(&values);
                let leaves: Vec<_> =
                    kept.map(|(kept, value)| if kept.is_empty() { value } else { kept }).collect();
                let n_targets: usize = leaves.iter().map(|leaf| leaf.len()).sum();
                if n_targets <= MAX_SORTED_PER_LEAF * n_trees {
                    by_sorting(&leaves, shares, quantiles, &mut merged);
                } else {
                    by_searching(&leaves, shares, quantiles);
                }
            }
            progress.advance(keys.n_rows());
        })
    }
}

/// Finds the quantiles by merging the targets of all leaves into one sorted list.
fn by_sorting(
    leaves: &[&[LeafTarget]],
    shares: &[f64],
    quantiles: &mut [f64],
    merged: &mut Vec<(i64, f64)>,
) {
    merged.clear();
    for leaf in leaves {
        merged.extend(leaf.iter().map(|kept| (key::of(kept.target), kept.share)));
    }
    merged.sort_unstable_by_key(|item| item.0);
    let total = merged.iter_mut().fold(0.0, |sum, item| {
        item.1 += sum;
        item.1
    });
    for (quantile, share) in quantiles.iter_mut().zip(shares) {
        let index = merged.partition_point(|item| item.1 < (share - TOLERANCE) * total);
        *quantile = key::value(merged[index.min(merged.len() - 1)].0);
    }
}

/// Finds each quantile by a binary search in all leaves at once. Each leaf has a range of targets
/// that may still be the quantile. Each step tests the middle of the widest range, which roughly
/// halves all of the ranges.
fn by_searching(leaves: &[&[LeafTarget]], shares: &[f64], quantiles: &mut [f64]) {
    let share_before = |leaf: &[LeafTarget], end: usize| {
        leaf[..end].last().map_or(0.0, |kept| kept.cumulative_share)
    };
    let total: f64 = leaves.iter().map(|leaf| share_before(leaf, leaf.len())).sum();
    let largest =
        leaves.iter().fold(f64::MIN, |largest, leaf| largest.max(leaf[leaf.len() - 1].target));
    let (mut ranges, mut ends) = (Vec::<Range<usize>>::new(), vec![0; leaves.len()]);
    for (quantile, share) in quantiles.iter_mut().zip(shares) {
        ranges.clear();
        ranges.extend(leaves.iter().map(|leaf| 0..leaf.len()));
        *quantile = largest;
        while let Some((leaf, widest)) =
            leaves.iter().zip(&ranges).max_by_key(|(_, range)| range.len())
            && !widest.is_empty()
        {
            let pivot = leaf[widest.start.midpoint(widest.end - 1)].target;
            let mut share_up_to_pivot = 0.0;
            for ((leaf, range), end) in leaves.iter().zip(&ranges).zip(&mut ends) {
                *end =
                    range.start + leaf[range.clone()].partition_point(|kept| kept.target <= pivot);
                share_up_to_pivot += share_before(leaf, *end);
            }
            let is_enough = share_up_to_pivot >= (share - TOLERANCE) * total;
            *quantile = if is_enough { pivot } else { *quantile };
            for ((leaf, range), &end) in leaves.iter().zip(&mut ranges).zip(&ends) {
                if !is_enough {
                    range.start = end;
                } else if leaf[range.start..end].last().is_some_and(|kept| kept.target == pivot) {
                    range.end = range.start
                        + leaf[range.start..end].partition_point(|kept| kept.target < pivot);
                } else {
                    range.end = end;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]
        #[test]
        fn searching_finds_what_sorting_does(
            leaves in prop::collection::vec(prop::collection::vec((-20..20, 1..4), 1..40), 1..8),
        ) {
            let sorted = |leaf: &Vec<(i32, i32)>| {
                let weight: i32 = leaf.iter().map(|&(_, weight)| weight).sum();
                let share = |own: i32| f64::from(own) / f64::from(weight);
                let pairs = leaf.iter().map(|&(y, own)| [y.into(), share(own)]);
                LeafTarget::sorted(&mut pairs.collect::<Vec<_>>()).collect::<Vec<_>>()
            };
            let leaves: Vec<_> = leaves.iter().map(sorted).collect();
            let leaves: Vec<_> = leaves.iter().map(Vec::as_slice).collect();
            let shares = [0.0, 0.1, 0.25, 0.5, 0.9, 1.0];
            let (mut expected, mut found) = ([0.0; 6], [0.0; 6]);
            by_sorting(&leaves, &shares, &mut expected, &mut Vec::new());
            by_searching(&leaves, &shares, &mut found);
            prop_assert_eq!(found, expected);
        }
    }
}
