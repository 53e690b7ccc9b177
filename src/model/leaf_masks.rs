//! A booster's small trees, compiled to operations on masks of leaves, so that one instruction
//! serves several trees of a single row.
//!
//! This is the QuickScorer algorithm of Lucchese et al. (2015). Each leaf has a bit. A split that
//! would send the row right clears the bits of its left subtree, and the row ends in each tree's
//! first leaf that is left. A feature's splits are sorted by threshold, so those that send a row
//! right are a prefix of them. The combined masks of some prefixes are stored as *checkpoints*, and
//! a row applies only the splits after the last one that it passes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{MAX_LEAVES, Rule, Split, Tree, Value};
use crate::data::key;

const WORD_BITS: usize = u64::BITS as usize;
/// The checkpoints have about this many words for each split.
const CHECKPOINT_WORDS_PER_SPLIT: usize = 4;
/// The masks of all categorical features' levels may have this many words for each split.
const MAX_LEVEL_WORDS_PER_SPLIT: usize = 16;

/// Approximate CPU cycles: to apply a split, to apply a word of a checkpoint, to search a feature's
/// thresholds, and to find a tree's leaf.
const SPLIT_CYCLES: f64 = 2.5;
const WORD_CYCLES: f64 = 0.5;
const FEATURE_CYCLES: f64 = 40.0;
const TREE_CYCLES: f64 = 4.0;

/// The bits of one word that a split clears if it sends the row right. It is small because the
/// speed depends on how many splits stay in cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SplitMask {
    word: u16,
    /// The number of bits below the cleared ones, plus [`WORD_BITS`] if missing values go left.
    n_below: u8,
    n_above: u8,
}

impl SplitMask {
    #[inline(always)]
    pub fn apply(self, words: &mut [u64]) {
        words[usize::from(self.word)] &= !self.cleared();
    }

    /// Applies the split if missing values go right.
    #[inline(always)]
    pub fn apply_to_missing(self, words: &mut [u64]) {
        let goes_right = u64::from(usize::from(self.n_below) < WORD_BITS);
        words[usize::from(self.word)] &= !(self.cleared() * goes_right);
    }

    #[inline(always)]
    fn cleared(self) -> u64 {
        u64::MAX.wrapping_shl(self.n_below.into()) & u64::MAX.wrapping_shr(self.n_above.into())
    }
}

#[derive(Debug)]
pub(crate) enum FeatureMasks {
    Thresholds {
        /// The distinct thresholds' keys, in increasing order.
        keys: Vec<i64>,
        /// For each count of those, the number of `splits` that have them.
        n_splits_below: Vec<u32>,
        splits: Vec<SplitMask>,
        /// All words after each [`LeafMasks::checkpoint_spacing`] splits.
        checkpoints: Vec<u64>,
    },
    /// All words for each level up to the last that a split lists, and then for all other levels.
    Levels(Vec<u64>),
}

/// Where a tree's words and leaf values start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TreeStart {
    pub word: usize,
    pub value: usize,
}

#[derive(Debug, Default)]
pub(crate) struct LeafMasks {
    pub n_words: usize,
    /// It is a power of two.
    pub checkpoint_spacing: usize,
    pub features: Vec<(usize, FeatureMasks)>,
    pub trees: Vec<TreeStart>,
    pub values: Vec<f64>,
    pub n_splits: usize,
    /// About how many CPU cycles a row takes.
    pub cycles_per_row: usize,
}

/// Splits, each with the bits of its left subtree.
type Splits = Vec<(Split, Range<usize>)>;

impl LeafMasks {
    /// `None` if the trees do not suit this form.
    pub fn new(trees: &[Arc<Tree>]) -> Option<Self> {
        let mut masks = Self::default();
        let mut by_feature = BTreeMap::<usize, Splits>::new();
        for tree in trees {
            masks.add_tree(tree, &mut by_feature)?;
        }
        masks.checkpoint_spacing = (masks.n_words / CHECKPOINT_WORDS_PER_SPLIT).next_power_of_two();
        let mut level_words_left = MAX_LEVEL_WORDS_PER_SPLIT * masks.n_splits;
        let mut cycles = TREE_CYCLES * trees.len() as f64;
        for (feature, splits) in by_feature {
            let n_splits = splits.len();
            let dense_cycles = WORD_CYCLES * masks.n_words as f64;
            let feature_masks = if let Rule::Threshold(_) = splits[0].0.rule {
                let spacing = masks.checkpoint_spacing;
                cycles += FEATURE_CYCLES + SPLIT_CYCLES * n_splits.min(spacing) as f64 / 2.0;
                cycles += if n_splits >= spacing { dense_cycles } else { 0.0 };
                masks.of_thresholds(splits)
            } else {
                cycles += dense_cycles;
                masks.of_levels(splits, &mut level_words_left)?
            };
            masks.features.push((feature, feature_masks));
        }
        Some(Self { cycles_per_row: cycles as usize, ..masks })
    }

    fn add_tree(&mut self, tree: &Tree, by_feature: &mut BTreeMap<usize, Splits>) -> Option<()> {
        let n_words = tree.n_leaves().div_ceil(WORD_BITS);
        if tree.n_leaves() > MAX_LEAVES || self.n_words + n_words > u16::MAX.into() {
            return None;
        }
        let start = TreeStart { word: self.n_words, value: self.values.len() };
        for node in 0..tree.n_nodes() {
            if let Some((split, [left, right])) = tree.split(node).zip(tree.children(node)) {
                // Nodes are in preorder, so the next leaf is the first of the left subtree.
                let first = WORD_BITS * start.word + self.values.len() - start.value;
                let bits = first..first + (right - left).div_ceil(2);
                by_feature.entry(split.feature).or_default().push((split, bits));
                self.n_splits += 1;
            } else {
                let Value::Scalar(value) = tree.value(&tree.nodes()[node]) else { return None };
                self.values.push(value);
            }
        }
        self.n_words += n_words;
        self.trees.push(start);
        Some(())
    }

    fn of_thresholds(&self, splits: Splits) -> FeatureMasks {
        let mut keyed = Vec::new();
        for (split, bits) in splits {
            let Rule::Threshold(threshold) = split.rule else { continue };
            keyed.extend(
                masks_without(bits, split.missing_left).map(|mask| (key::of(threshold), mask)),
            );
        }
        keyed.sort_unstable_by_key(|(key, _)| *key);
        let (mut keys, mut n_splits_below) = (Vec::new(), vec![0]);
        for equal in keyed.chunk_by(|a, b| a.0 == b.0) {
            n_splits_below.push(n_splits_below[keys.len()] + equal.len() as u32);
            keys.push(equal[0].0);
        }
        let splits = Vec::from_iter(keyed.into_iter().map(|(_, mask)| mask));
        let (mut checkpoints, mut words) = (Vec::new(), Vec::new());
        for run in splits.chunks_exact(self.checkpoint_spacing) {
            words.resize(self.n_words, u64::MAX);
            run.iter().for_each(|split| split.apply(&mut words));
            checkpoints.extend(&words);
        }
        FeatureMasks::Thresholds { keys, n_splits_below, splits, checkpoints }
    }

    fn of_levels(&self, splits: Splits, words_left: &mut usize) -> Option<FeatureMasks> {
        fn listed(split: &Split) -> &[u32] {
            if let Rule::Levels(levels) = &split.rule { levels } else { &[] }
        }
        let last = splits.iter().filter_map(|(split, _)| listed(split).last()).max();
        let n_levels = last.map_or(0, |&last| last as usize + 1) + 1;
        *words_left = words_left.checked_sub(n_levels * self.n_words)?;
        let mut words = vec![u64::MAX; n_levels * self.n_words];
        for (split, bits) in splits {
            let mut listed = listed(&split).iter().peekable();
            for (level, words) in (0..).zip(words.chunks_mut(self.n_words)) {
                if listed.next_if_eq(&&level).is_some() == split.missing_left {
                    masks_without(bits.clone(), false).for_each(|mask| mask.apply(words));
                }
            }
        }
        Some(FeatureMasks::Levels(words))
    }
}

/// The masks that clear a range of bits, one for each word that it touches.
fn masks_without(bits: Range<usize>, missing_left: bool) -> impl Iterator<Item = SplitMask> {
    (bits.start / WORD_BITS..bits.end.div_ceil(WORD_BITS)).map(move |word| {
        let n_below =
            bits.start.saturating_sub(word * WORD_BITS) + WORD_BITS * usize::from(missing_left);
        let n_above = ((word + 1) * WORD_BITS).saturating_sub(bits.end);
        SplitMask { word: word as u16, n_below: n_below as u8, n_above: n_above as u8 }
    })
}
