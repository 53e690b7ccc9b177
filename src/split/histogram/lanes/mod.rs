//! The search of a small node's numeric features, with one feature in each vector lane.
//!
//! A whole histogram must be cleared, subtracted and scanned, which takes the same time for a node
//! of any size. The [`binned`] and [`masked`] kernels read a small node's rows instead, and
//! keep nothing for its children.
//!
//! They work on sums that are narrowed to 32 bits, and only choose a candidate. Its gain is then
//! computed from the full sums. Ties go to the first feature, then to missing values on the right,
//! and then to the lowest threshold, so the number of lanes cannot change the choice.

mod binned;
mod masked;
mod packed;
mod scorer;

use std::ops::Range;

use fearless_simd::Simd;

use self::binned::BinnedSearch;
use self::masked::MaskedSearch;
pub(crate) use self::packed::PackedRows;
use super::{FeatureBins, NodeSearch};
use crate::buffer::SLACK;

/// With more rows, too few of a packed word's bits would be left for their hessians.
pub(super) const MAX_ROWS: usize = 4095;
/// The most 32-bit lanes, and the most bytes, in a vector of any instruction set.
const MAX_LANES: usize = SLACK;
pub(super) const MAX_VECTOR_BYTES: usize = 4 * MAX_LANES;
/// The number of values that a one-byte code can have.
const N_CODES: usize = 256;

/// With up to this many bins, a masked sum for each threshold is faster than filling the bins.
const MAX_FEW_BINS: usize = 8;
/// That is decided for this many adjacent features together, which mostly fill their vectors.
const MIN_RUN: usize = 16;

/// Divides the slots of the dense numeric features into runs, and says of each whether all its
/// features have few values.
pub(super) fn runs(slots: &[FeatureBins]) -> Vec<(Range<usize>, bool)> {
    let mut runs: Vec<(Range<usize>, bool)> = Vec::new();
    for (first, chunk) in (0..).step_by(MIN_RUN).zip(slots.chunks(MIN_RUN)) {
        let has_few_values = chunk.iter().all(|slot| slot.bins.len() <= MAX_FEW_BINS);
        match runs.last_mut() {
            Some((run, same)) if *same == has_few_values => run.end += chunk.len(),
            _ => runs.push((first..first + chunk.len(), has_few_values)),
        }
    }
    runs
}

/// The candidate split that a kernel chose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LaneChoice {
    pub score: f32,
    pub slot: usize,
    pub threshold: i32,
    pub missing_left: bool,
}

impl LaneChoice {
    /// The choice with the higher score. A tie goes to `first`.
    pub fn better(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        second.filter(|second| first.is_none_or(|first| second.score > first.score)).or(first)
    }
}

/// One thread's workspace for these kernels.
#[derive(Default)]
pub(crate) struct LaneSearch {
    binned: BinnedSearch,
    masked: MaskedSearch,
}

impl LaneSearch {
    /// The best candidate among `slots`, which must be those of dense numeric features.
    pub fn search<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        if node.rules.random_thresholds {
            return self.masked.search(simd, node, rows, slots);
        }
        // Both kernels find the same candidate, so only their speed differs.
        let mut best = None;
        for (run, has_few_values) in &node.rules.layout.numeric_runs {
            let slots = run.start.max(slots.start)..run.end.min(slots.end);
            let found = if *has_few_values {
                self.masked.search(simd, node, rows, slots)
            } else {
                self.binned.search(simd, node, rows, slots)
            };
            best = LaneChoice::better(best, found);
        }
        best
    }
}
