//! Each row's leaf in the tree just grown.
//!
//! A leaf's rows are scattered over the table. Noting each row's leaf once, in a byte, lets the
//! passes over gradients and scores go in the order of memory.

use num_traits::AsPrimitive;
use rayon::prelude::*;

use crate::grow::Workspace;
use crate::loss::{GradientPair, Scores};
use crate::parallel::in_step;

/// Floats are summed in blocks of this many rows, so that threads cannot change their order.
const BLOCK: usize = 8192;

/// Sums over a node's rows, of unrounded numbers.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub gradient: f64,
    pub hessian: f64,
    /// Zero if the rows have no weights.
    pub weight: f64,
}

impl Totals {
    pub fn newton_step(self, l2: f64) -> f64 {
        if self.hessian + l2 > 0.0 { self.gradient / (self.hessian + l2) } else { 0.0 }
    }

    /// Twice the fall in loss from that step.
    pub fn score(self, l2: f64) -> f64 {
        self.gradient * self.newton_step(l2)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            weight: self.weight + other.weight,
        }
    }
}

pub(super) enum RowLeaves {
    Bytes(Vec<u8>),
    Words(Vec<u32>),
}

impl RowLeaves {
    /// `nodes` has each leaf's number in the shards, which have `shard_rows` each.
    pub fn new(workspace: &Workspace, nodes: &[usize], n_rows: usize, shard_rows: usize) -> Self {
        fn scatter<T: Copy + Default + Send + 'static>(
            workspace: &Workspace,
            nodes: &[usize],
            n_rows: usize,
            shard_rows: usize,
        ) -> Vec<T>
        where
            usize: AsPrimitive<T>,
        {
            let mut leaves = vec![T::default(); n_rows];
            let parts = leaves.chunks_mut(shard_rows).zip(&workspace.shards).enumerate();
            in_step(parts.collect(), |(index, (leaves, shard))| {
                for (leaf, &node) in nodes.iter().enumerate() {
                    for rows in [shard.rows(node), shard.followers(node)] {
                        rows.iter().for_each(|&row| {
                            leaves[row as usize - index * shard_rows] = leaf.as_()
                        });
                    }
                }
            });
            leaves
        }
        match nodes.len() {
            ..=256 => Self::Bytes(scatter(workspace, nodes, n_rows, shard_rows)),
            _ => Self::Words(scatter(workspace, nodes, n_rows, shard_rows)),
        }
    }

    /// Each leaf's sums over the rows that are drawn, or over all.
    pub fn totals(
        &self,
        n_leaves: usize,
        pairs: &[GradientPair],
        is_drawn: Option<&[bool]>,
        scores: &Scores,
    ) -> Vec<Totals> {
        let block = BLOCK.max(4 * n_leaves);
        let of_blocks = in_step(pairs.chunks(block).enumerate().collect(), |(index, pairs)| {
            let rows = index * block..index * block + pairs.len();
            let is_drawn = is_drawn.map(|is_drawn| &is_drawn[rows.clone()]);
            let pair = |pair: &GradientPair| [f64::from(pair.gradient), f64::from(pair.hessian)];
            let sums = self.sums(rows.start, n_leaves, pairs.iter().map(pair), is_drawn);
            let weights = rows.clone().map(|row| [scores.weight(row)]);
            let weights =
                scores.is_weighted.then(|| self.sums(rows.start, n_leaves, weights, is_drawn));
            (sums, weights.unwrap_or_default())
        });
        let mut all = vec![[0.0; 3]; n_leaves];
        for (sums, weights) in of_blocks {
            for (leaf, (all, [gradient, hessian])) in all.iter_mut().zip(sums).enumerate() {
                let [weight] = weights.get(leaf).copied().unwrap_or_default();
                *all = [all[0] + gradient, all[1] + hessian, all[2] + weight];
            }
        }
        scores.team.fold(all.as_flattened_mut(), |_, a, b| a + b);
        all.into_iter()
            .map(|[gradient, hessian, weight]| Totals { gradient, hessian, weight })
            .collect()
    }

    /// For each leaf, the sums of the `numbers` of rows from `first` on.
    fn sums<const N: usize>(
        &self,
        first: usize,
        n_leaves: usize,
        numbers: impl Iterator<Item = [f64; N]>,
        is_drawn: Option<&[bool]>,
    ) -> Vec<[f64; N]> {
        // Rows that are not drawn go to one more.
        let mut sums = vec![[0.0; N]; n_leaves + 1];
        let mut add = |leaf: usize, numbers: [f64; N]| {
            sums[leaf] = std::array::from_fn(|index| sums[leaf][index] + numbers[index]);
        };
        macro_rules! add_rows {
            ($leaves:expr) => {{
                let rows = $leaves[first..].iter().map(|&leaf| leaf as usize).zip(numbers);
                match is_drawn {
                    None => rows.for_each(|(leaf, numbers)| add(leaf, numbers)),
                    Some(is_drawn) => {
                        rows.zip(is_drawn).for_each(|((leaf, numbers), &is_drawn)| {
                            add(std::hint::select_unpredictable(is_drawn, leaf, n_leaves), numbers);
                        })
                    }
                }
            }};
        }
        match self {
            Self::Bytes(leaves) => add_rows!(leaves),
            Self::Words(leaves) => add_rows!(leaves),
        }
        sums
    }

    /// Adds each row's leaf value to its score.
    pub fn add_values(&self, values: &[f64], scores: &mut [f64], shard_rows: usize) {
        fn add<T: AsPrimitive<usize>>(leaves: &[T], values: &[f64], scores: &mut [f64]) {
            scores.iter_mut().zip(leaves).for_each(|(score, leaf)| *score += values[leaf.as_()]);
        }
        scores.par_chunks_mut(shard_rows).enumerate().for_each(|(index, scores)| match self {
            Self::Bytes(leaves) => add(&leaves[index * shard_rows..], values, scores),
            Self::Words(leaves) => add(&leaves[index * shard_rows..], values, scores),
        });
    }
}
