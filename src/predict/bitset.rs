//! The kernel that evaluates [`BitsetTrees`] on a block of rows, with one bit per row.

use fearless_simd::prelude::*;
use fearless_simd::u32x8;
use fearless_simd_macros::simd;
use ndarray::ArrayViewMut2;

use super::conditions::{Block, ConditionBuffers};
use super::row_set::{BLOCK, RowSet};
use crate::buffer::steps;

use crate::model::{BitsetTree, BitsetTrees, MAX_LEAVES};

/// The values of this many trees are added to a row's score while it is in a register.
const TREES_TOGETHER: usize = 4;

#[derive(Default)]
pub(super) struct Buffers {
    conditions: ConditionBuffers,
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
        self.conditions.evaluate(simd, bitset, block, n_rows);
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
                    find_leaves(simd, tree, &self.conditions.outcomes, from, &mut leaves[position]);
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
