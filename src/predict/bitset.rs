//! The kernel that evaluates [`BitsetTrees`] on a block of rows, with one bit per row.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u32x8};
use fearless_simd_macros::simd;
use ndarray::ArrayViewMut2;

use crate::buffer::steps;
use crate::data::{Features, Kind, key};
use crate::model::{BitsetTree, BitsetTrees, Conditions, MAX_LEAVES};

/// The number of rows in a block, which is the number of bits in an AVX2 vector.
pub(super) const BLOCK: usize = 256;
const SET_BYTES: usize = BLOCK / 8;
/// The values of this many trees are added to a row's score while it is in a register.
const TREES_TOGETHER: usize = 4;

/// A set of rows of a block. Row `r` is bit `r / 32` of byte `r % 32`. With this layout,
/// transposing the bits of eight sets gives one byte per row, in the order of the rows.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct RowSet([u8; SET_BYTES]);

impl RowSet {
    #[inline(always)]
    fn insert(&mut self, row: usize) {
        self.0[row % SET_BYTES] |= 1 << (row / SET_BYTES % 8);
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S) -> u32x8<S> {
        u8x32::load_array(simd, self.0).bitcast()
    }

    #[inline(always)]
    fn of<S: Simd>(bits: u32x8<S>) -> Self {
        Self(*bits.bitcast::<u8x32<S>>())
    }
}

/// Up to [`BLOCK`] rows of the caller's features.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub features: &'a Features<'a>,
    pub kinds: &'a [Kind],
    pub first_row: usize,
}

#[derive(Default)]
pub(super) struct Buffers {
    keys: Vec<i64>,
    /// For the current feature, the rows between each two adjacent thresholds, or with each level.
    groups: Vec<RowSet>,
    /// For each condition, the rows that go right.
    outcomes: Vec<RowSet>,
    /// For each leaf of the current tree, the rows that end in it or in a later leaf.
    from: Vec<RowSet>,
}

impl Buffers {
    /// Adds the trees' leaf values, in the order of the trees, to the first `n_scores` columns of
    /// `outputs`.
    #[simd]
    pub fn add_trees<S: Simd>(
        &mut self,
        simd: S,
        bitset: &BitsetTrees,
        n_scores: usize,
        block: Block,
        mut outputs: ArrayViewMut2<f64>,
    ) {
        let n_rows = outputs.nrows().min(BLOCK);
        self.evaluate_conditions(simd, bitset, block, n_rows);
        self.from.resize(2 * MAX_LEAVES, RowSet::default());
        let from = self.from.first_chunk_mut().expect("it has this size");
        let (mut leaves, mut sums) = ([[0; BLOCK]; TREES_TOGETHER], [0.0; BLOCK]);
        for score in 0..n_scores {
            let sums = &mut sums[..n_rows];
            sums.iter_mut().zip(outputs.column(score)).for_each(|(sum, start)| *sum = *start);
            let mut trees = bitset.trees[score..].iter().step_by(n_scores).peekable();
            while trees.peek().is_some() {
                // Unused slots hold negative zero, since adding it leaves every number unchanged.
                let mut values = [&[-0.0; MAX_LEAVES]; TREES_TOGETHER];
                for (position, tree) in trees.by_ref().take(TREES_TOGETHER).enumerate() {
                    find_leaves(simd, tree, &self.outcomes, from, &mut leaves[position]);
                    let leaf_values = bitset.values[tree.first_value..].first_chunk();
                    values[position] = leaf_values.expect("there are spare values");
                }
                for (row, sum) in sums.iter_mut().enumerate() {
                    for position in 0..TREES_TOGETHER {
                        *sum += values[position][usize::from(leaves[position][row])];
                    }
                }
            }
            outputs.column_mut(score).iter_mut().zip(sums).for_each(|(output, sum)| *output = *sum);
        }
    }

    #[simd]
    fn evaluate_conditions<S: Simd>(
        &mut self,
        simd: S,
        bitset: &BitsetTrees,
        block: Block,
        n_rows: usize,
    ) {
        let Block { features, kinds, first_row } = block;
        let Self { keys, groups, outcomes, .. } = self;
        outcomes.resize(bitset.n_conditions, RowSet::default());
        let mut loaded_feature = None;
        let mut rest = &mut outcomes[..];
        let mask_if = |is_all: bool| u32::from(is_all).wrapping_neg();
        for (feature, conditions) in &bitset.passes {
            if loaded_feature.replace(feature) != Some(feature) {
                features.read_columns(
                    first_row..first_row + n_rows,
                    *feature..feature + 1,
                    kinds,
                    keys,
                );
            }
            groups.clear();
            match conditions {
                Conditions::Thresholds(search, thresholds) => {
                    groups.resize(usize::from(thresholds[0].0) + 2, RowSet::default());
                    let mut missing = RowSet::default();
                    search.count_below(keys, |row, rank| groups[usize::from(rank)].insert(row));
                    if keys.contains(&key::MISSING) {
                        (0..n_rows)
                            .filter(|&r| keys[r] == key::MISSING)
                            .for_each(|r| missing.insert(r));
                    }
                    let (mut above, missing) = (u32x8::splat(simd, 0), missing.load(simd));
                    let pass_outcomes = rest.split_off_mut(..thresholds.len()).unwrap_or_default();
                    for (outcome, &(position, missing_right)) in
                        pass_outcomes.iter_mut().zip(thresholds)
                    {
                        // Missing values sort above every threshold, so their bits are flipped if
                        // they go left.
                        above |= groups[usize::from(position) + 1].load(simd);
                        *outcome = RowSet::of(above ^ (missing & mask_if(!missing_right)));
                    }
                }
                Conditions::LevelSets { positions, n_used, sets } => {
                    groups.resize(n_used + 1, RowSet::default());
                    for (row, &level) in keys.iter().enumerate() {
                        groups[positions.get(level as usize).map_or(0, |&group| group as usize)]
                            .insert(row);
                    }
                    let pass_outcomes = rest.split_off_mut(..sets.len()).unwrap_or_default();
                    for (outcome, (listed, others_right)) in pass_outcomes.iter_mut().zip(sets) {
                        let mut right = u32x8::splat(simd, mask_if(*others_right));
                        for position in steps(listed.len(), 1) {
                            right ^= groups[listed[position] as usize].load(simd);
                        }
                        *outcome = RowSet::of(right);
                    }
                }
            }
        }
    }
}

/// Writes the Gray code of each row's leaf number to `leaves`. Consecutive Gray codes differ in
/// only one bit, so each set in `from` toggles just one bit of the result.
#[inline(always)]
fn find_leaves<S: Simd>(
    simd: S,
    tree: &BitsetTree,
    outcomes: &[RowSet],
    from: &mut [RowSet; 2 * MAX_LEAVES],
    leaves: &mut [u8; BLOCK],
) {
    let n_leaves = tree.splits.len() % MAX_LEAVES + 1;
    from[0] = RowSet([u8::MAX; _]);
    from[n_leaves..][..8].fill(RowSet::default());
    for split in &tree.splits {
        let right = from[usize::from(split.first)].load(simd)
            & outcomes[split.condition as usize].load(simd);
        let later = from[usize::from(split.end) % from.len()].load(simd);
        from[usize::from(split.middle)] = RowSet::of(right | later);
    }
    // The code of leaf k differs from that of leaf k − 1 in bit `k.trailing_zeros()`. The first
    // loop covers bits 0 to 2, and the second covers the rest.
    let mut bits = [u32x8::splat(simd, 0); 8];
    for eight in &from.as_chunks::<8>().0[..n_leaves.div_ceil(8)] {
        for leaf in 1..8 {
            bits[(leaf as u8).trailing_zeros() as usize] ^= eight[leaf].load(simd);
        }
    }
    for bit in 3..8 {
        for offset in steps(n_leaves.saturating_sub(1 << bit), 2 << bit) {
            bits[bit] ^= from[(offset + (1 << bit)) % from.len()].load(simd);
        }
    }
    // Transpose each 8 × 8 matrix of bits, which turns the eight sets into one byte per row.
    for (distance, mask) in [(1, 0x5555_5555), (2, 0x3333_3333), (4, 0x0f0f_0f0f)] {
        for low in 0..8 {
            if low & distance == 0 {
                let swapped = ((bits[low] >> distance as u32) ^ bits[low + distance]) & mask;
                bits[low + distance] ^= swapped;
                bits[low] ^= swapped << distance as u32;
            }
        }
    }
    // This loop uses indices, since an array's iterator would copy each vector through memory.
    for index in 0..8 {
        leaves.as_chunks_mut().0[index] = RowSet::of(bits[index]).0;
    }
}
