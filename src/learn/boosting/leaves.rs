//! Maps each row to its leaf in the tree just grown, to sum gradients by leaf and update scores.
//!
//! A leaf's rows are scattered over the table. Recording each row's leaf once, usually in a byte,
//! lets the passes over gradients and scores read memory sequentially.

use std::ops::Range;

use num_traits::AsPrimitive;

use crate::gain;
use crate::grow::histogram::GrownLeaf;
use crate::objective::{GradientPair, Scores};
use crate::parallel::{Message, map_init, map_runs, threads_for};

/// Floats are summed in blocks of this many rows, so that threads cannot change their order.
const BLOCK: usize = 2048;
/// Each block has its own sums for all leaves, so a block has at least this many rows for each
/// leaf.
const MIN_BLOCK_ROWS_PER_LEAF: usize = 4;

/// The CPU cycles that each pass here takes for a row.
const CYCLES_PER_ROW: usize = 2;

/// Runs `job` on one part of `items` for each thread. It also gets the index of the part's first
/// item.
fn map_parts<T: Send, R: Send>(
    items: &mut [T],
    job: impl Fn(usize, &mut [T]) -> R + Sync,
) -> Vec<R> {
    let n_threads = threads_for(CYCLES_PER_ROW * items.len());
    let len = items.len().div_ceil(n_threads);
    map_init(n_threads, items.chunks_mut(len).enumerate(), |(), (index, part)| {
        job(index * len, part)
    })
}

/// Sums over a node's rows, taken before gradients and hessians are quantized.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub gradient: f64,
    pub hessian: f64,
    /// Zero if the rows have no weights.
    pub weight: f64,
}

impl Totals {
    /// The leaf value −G / (H + λ).
    pub fn newton_step(self, l2: f64) -> f64 {
        if self.hessian + l2 > 0.0 { (0.0 - self.gradient) / (self.hessian + l2) } else { 0.0 }
    }

    /// Twice the decrease in loss from splitting these rows from those of `sibling`.
    pub fn split_gain(self, sibling: Self, l2: f64) -> f64 {
        let parent = self.plus(sibling);
        let difference = self.newton_step(l2) - sibling.newton_step(l2);
        let gain = gain::squared_error(self.hessian + l2, sibling.hessian + l2, difference);
        (gain - gain::l2_penalty(parent.gradient, parent.hessian, l2)).max(0.0)
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            gradient: self.gradient + other.gradient,
            hessian: self.hessian + other.hessian,
            weight: self.weight + other.weight,
        }
    }
}

impl Message<3> for Totals {
    fn to_floats(self) -> [f64; 3] {
        [self.gradient, self.hessian, self.weight]
    }

    fn from_floats([gradient, hessian, weight]: [f64; 3]) -> Self {
        Self { gradient, hessian, weight }
    }
}

/// The index of each row's leaf, in a byte if the leaves are few enough.
pub(super) enum RowLeaves {
    Bytes(Vec<u8>),
    Words(Vec<u32>),
}

impl RowLeaves {
    pub fn new(leaves: &[GrownLeaf], n_rows: usize) -> Self {
        fn scatter<T: Copy + Send + Sync + 'static>(leaves: &[GrownLeaf], n_rows: usize) -> Vec<T>
        where
            usize: AsPrimitive<T>,
        {
            // All rows start in the largest leaf, so only the other leaves' rows need scattering.
            let largest = (0..leaves.len()).max_by_key(|&leaf| leaves[leaf].n_rows).unwrap_or(0);
            let mut row_leaves = vec![0.as_(); n_rows];
            map_parts(&mut row_leaves, |first, part| {
                part.fill(largest.as_());
                for (index, GrownLeaf { rows, .. }) in
                    leaves.iter().enumerate().filter(|(index, _)| *index != largest)
                {
                    for span in rows.drawn.spans().chain(rows.undrawn.spans()) {
                        let rows = within(span, first..first + part.len());
                        rows.iter().for_each(|&row| part[row as usize - first] = index.as_());
                    }
                }
            });
            row_leaves
        }
        match leaves.len() {
            ..=256 => Self::Bytes(scatter(leaves, n_rows)),
            _ => Self::Words(scatter(leaves, n_rows)),
        }
    }

    /// Each leaf's sums over the rows that the round drew, or over all rows if `is_drawn` is
    /// `None`.
    pub fn totals(
        &self,
        n_leaves: usize,
        pairs: &[GradientPair],
        is_drawn: Option<&[bool]>,
        scores: &Scores,
    ) -> Vec<Totals> {
        let block = BLOCK.max(MIN_BLOCK_ROWS_PER_LEAF * n_leaves);
        let sum_block = |(index, pairs): (usize, &[GradientPair])| {
            let rows = index * block..index * block + pairs.len();
            let is_drawn = is_drawn.map(|is_drawn| &is_drawn[rows.clone()]);
            let pair = |pair: &GradientPair| [f64::from(pair.gradient), f64::from(pair.hessian)];
            let sums = self.sums(rows.start, n_leaves, pairs.iter().map(pair), is_drawn);
            let weights = rows.clone().map(|row| [scores.weight(row)]);
            let weights =
                scores.is_weighted.then(|| self.sums(rows.start, n_leaves, weights, is_drawn));
            (sums, weights.unwrap_or_default())
        };
        let block_sums = map_runs(
            threads_for(CYCLES_PER_ROW * pairs.len()),
            pairs.chunks(block).enumerate(),
            sum_block,
        );
        let mut all = vec![Totals::default(); n_leaves];
        for (sums, weights) in block_sums {
            for (leaf, (all, [gradient, hessian])) in all.iter_mut().zip(sums).enumerate() {
                let [weight] = weights.get(leaf).copied().unwrap_or_default();
                *all = all.plus(Totals { gradient, hessian, weight });
            }
        }
        scores.communicator.all_reduce(&mut all, Totals::plus);
        all
    }

    /// For each leaf, the sums of the `numbers` of rows from `first` on.
    fn sums<const N: usize>(
        &self,
        first: usize,
        n_leaves: usize,
        numbers: impl Iterator<Item = [f64; N]>,
        is_drawn: Option<&[bool]>,
    ) -> Vec<[f64; N]> {
        match self {
            Self::Bytes(leaves) => sums_by_leaf(&leaves[first..], n_leaves, numbers, is_drawn),
            Self::Words(leaves) => sums_by_leaf(&leaves[first..], n_leaves, numbers, is_drawn),
        }
    }

    /// Adds each row's leaf value to its score.
    pub fn add_values(&self, values: &[f64], scores: &mut [f64]) {
        fn add<T: AsPrimitive<usize>>(leaves: &[T], values: &[f64], scores: &mut [f64]) {
            scores.iter_mut().zip(leaves).for_each(|(score, leaf)| *score += values[leaf.as_()]);
        }
        map_parts(scores, |first, scores| match self {
            Self::Bytes(leaves) => add(&leaves[first..], values, scores),
            Self::Words(leaves) => add(&leaves[first..], values, scores),
        });
    }
}

/// The items of an increasing list of rows that are in `range`.
fn within(rows: &[i32], range: Range<usize>) -> &[i32] {
    let n_below = |limit: usize| match (rows.first(), rows.last()) {
        (Some(&first), _) if limit <= first as usize => 0,
        (_, Some(&last)) if limit > last as usize => rows.len(),
        _ => rows.partition_point(|&row| (row as usize) < limit),
    };
    &rows[n_below(range.start)..n_below(range.end)]
}

fn sums_by_leaf<T: AsPrimitive<usize>, const N: usize>(
    leaves: &[T],
    n_leaves: usize,
    numbers: impl Iterator<Item = [f64; N]>,
    is_drawn: Option<&[bool]>,
) -> Vec<[f64; N]> {
    let plus = |a: [f64; N], b: [f64; N]| std::array::from_fn(|index| a[index] + b[index]);
    // Odd and even rows have separate sums, so that consecutive rows of one leaf need not wait for
    // each other's additions. Rows that were not drawn are added to an extra, unused leaf.
    let mut sums = vec![[[0.0; N]; 2]; n_leaves + 1];
    let rows = leaves.iter().zip(numbers).enumerate();
    if let Some(is_drawn) = is_drawn {
        for ((row, (leaf, numbers)), &is_drawn) in rows.zip(is_drawn) {
            let sum =
                &mut sums[std::hint::select_unpredictable(is_drawn, leaf.as_(), n_leaves)][row % 2];
            *sum = plus(*sum, numbers);
        }
    } else {
        for (row, (leaf, numbers)) in rows {
            let sum = &mut sums[leaf.as_()][row % 2];
            *sum = plus(*sum, numbers);
        }
    }
    sums.into_iter().map(|[even, odd]| plus(even, odd)).collect()
}
