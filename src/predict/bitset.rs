//! The kernel for [`BitsetTrees`] trees, on a block of rows with a bit for each.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u32x8};
use fearless_simd_macros::simd;
use ndarray::ArrayViewMut2;

use crate::buffer::steps;
use crate::data::{Features, Kind, key};
use crate::model::{BitsetTree, BitsetTrees, Conditions, MAX_LEAVES};

/// The rows in a block.
pub(super) const BLOCK: usize = 256;
const SET_BYTES: usize = BLOCK / 8;
/// Trees whose values are added to a row's score while it is in a register.
const TREES_TOGETHER: usize = 4;

/// Row `r` is bit `r / 32` of byte `r % 32`, so eight sets transpose into a byte a row, in order.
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
    /// The rows between each two thresholds, or with each level.
    groups: Vec<RowSet>,
    /// For each condition, the rows that go right.
    outcomes: Vec<RowSet>,
    /// For each leaf, the rows that end in it or later.
    from: Vec<RowSet>,
}

impl Buffers {
    /// Adds the trees, in order, to the first `n_scores` of each row of `outputs`.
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
                // Adding negative zero changes no number.
                let mut values = [&[-0.0; MAX_LEAVES]; TREES_TOGETHER];
                for (position, tree) in trees.by_ref().take(TREES_TOGETHER).enumerate() {
                    find_leaves(simd, tree, &self.outcomes, from, &mut leaves[position]);
                    let own = bitset.values[tree.first_value..].first_chunk();
                    values[position] = own.expect("there are spare values");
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
        let (mut read, mut rest) = (None, &mut outcomes[..]);
        let all_if = |is_all: bool| u32::from(is_all).wrapping_neg();
        for (feature, conditions) in &bitset.passes {
            if read.replace(feature) != Some(feature) {
                features.read_columns(
                    first_row..first_row + n_rows,
                    *feature..feature + 1,
                    kinds,
                    keys,
                );
            }
            groups.clear();
            match conditions {
                Conditions::Above(search, thresholds) => {
                    groups.resize(usize::from(thresholds[0].0) + 2, RowSet::default());
                    let mut missing = RowSet::default();
                    search.count_below(keys, |row, rank| groups[usize::from(rank)].insert(row));
                    if keys.contains(&key::MISSING) {
                        (0..n_rows)
                            .filter(|&r| keys[r] == key::MISSING)
                            .for_each(|r| missing.insert(r));
                    }
                    let (mut above, missing) = (u32x8::splat(simd, 0), missing.load(simd));
                    let own = rest.split_off_mut(..thresholds.len()).unwrap_or_default();
                    for (outcome, &(position, missing_right)) in own.iter_mut().zip(thresholds) {
                        // The missing values lie above every threshold.
                        above |= groups[usize::from(position) + 1].load(simd);
                        *outcome = RowSet::of(above ^ (missing & all_if(!missing_right)));
                    }
                }
                Conditions::Among { positions, n_used, sets } => {
                    groups.resize(n_used + 1, RowSet::default());
                    for (row, &level) in keys.iter().enumerate() {
                        groups[positions.get(level as usize).map_or(0, |&at| at as usize)]
                            .insert(row);
                    }
                    let own = rest.split_off_mut(..sets.len()).unwrap_or_default();
                    for (outcome, (listed, others_right)) in own.iter_mut().zip(sets) {
                        let mut right = u32x8::splat(simd, all_if(*others_right));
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

/// Gives each row the Gray code of its leaf's number. From one number to the next only one bit of
/// that changes, so each set of `from` counts towards just one bit.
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
    for (distance, mask) in [(1, 0x5555_5555), (2, 0x3333_3333), (4, 0x0f0f_0f0f)] {
        for low in 0..8 {
            if low & distance == 0 {
                let swapped = ((bits[low] >> distance as u32) ^ bits[low + distance]) & mask;
                bits[low + distance] ^= swapped;
                bits[low] ^= swapped << distance as u32;
            }
        }
    }
    // By index: an array's own iterator would copy each vector through memory.
    for index in 0..8 {
        leaves.as_chunks_mut().0[index] = RowSet::of(bits[index]).0;
    }
}
