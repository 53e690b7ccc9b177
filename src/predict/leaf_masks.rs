//! The kernel that evaluates [`LeafMasks`] on one row, with one bit per leaf.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::data::key;
use crate::model::{FeatureMasks, LeafMasks};

#[derive(Default)]
pub(super) struct MaskBuffers {
    words: Vec<u64>,
    /// For each numeric feature, how many of its splits send the row right.
    n_right: Vec<usize>,
}

/// Adds the trees' leaf values, in the order of the trees, to one row's `scores`. `row` has a key for
/// each feature.
#[simd]
pub(super) fn add_trees<S: Simd>(
    _: S,
    masks: &LeafMasks,
    row: &[i64],
    MaskBuffers { words, n_right }: &mut MaskBuffers,
    scores: &mut [f64],
) {
    let (n_words, spacing_bits) = (masks.n_words, masks.checkpoint_spacing.trailing_zeros());
    // The searches have a loop of their own, in which they can overlap.
    n_right.clear();
    n_right.extend(masks.features.iter().map(|(feature, feature_masks)| {
        let FeatureMasks::Thresholds { keys, n_splits_below, .. } = feature_masks else { return 0 };
        n_splits_below[keys.partition_point(|&threshold| threshold < row[*feature])] as usize
    }));
    words.clear();
    words.resize(n_words, u64::MAX);
    let words = &mut words[..];
    for ((feature, feature_masks), &n_right) in masks.features.iter().zip(&*n_right) {
        let key = row[*feature];
        match feature_masks {
            FeatureMasks::Levels(by_level) => {
                let level = (key as u64).min((by_level.len() / n_words - 1) as u64) as usize;
                intersect(words, &by_level[level * n_words..]);
            }
            FeatureMasks::Thresholds { splits, .. } if key == key::MISSING => {
                splits.iter().for_each(|split| split.apply_to_missing(words));
            }
            FeatureMasks::Thresholds { splits, checkpoints, .. } => {
                let n_passed = n_right >> spacing_bits;
                if let Some(last) = n_passed.checked_sub(1) {
                    intersect(words, &checkpoints[last * n_words..]);
                }
                splits[n_passed << spacing_bits..n_right]
                    .iter()
                    .for_each(|split| split.apply(words));
            }
        }
    }
    let n_scores = scores.len();
    for (index, score) in scores.iter_mut().enumerate() {
        *score = masks.trees[index..].iter().step_by(n_scores).fold(*score, |sum, tree| {
            // No split clears a tree's last leaf, so this ends within the tree.
            let mut word = tree.word;
            while words[word] == 0 {
                word += 1;
            }
            let leaf =
                (word - tree.word) * u64::BITS as usize + words[word].trailing_zeros() as usize;
            sum + masks.values[tree.value + leaf]
        });
    }
}

#[inline(always)]
fn intersect(words: &mut [u64], masks: &[u64]) {
    words.iter_mut().zip(masks).for_each(|(word, mask)| *word &= mask);
}
