//! The limits and penalties of a boosted node's split search.
//!
//! With the hessian as weight and the negative gradient as weighted target, the second-order gain
//! is the squared-error gain minus a constant. So candidates are scored as in any regression tree.

use super::{Bin, BinTotals, HistogramLayout};
use crate::data::sort::bit_length;
use crate::data::{Column, Table};
use crate::gain;
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::row_stats::{COUNTS, Scoring, Statistic, TARGETS, WEIGHTS};
use crate::split::{BestSplit, FixedPoint, RowStats};

/// With random thresholds, this share of nodes still searches a category's levels in order of their
/// means. Random subsets alone would learn a strong category slowly.
const SHARE_OF_ORDERED_SEARCHES: f64 = 0.3;

/// A gain below this share of the node's leaf score is taken for a rounding error.
const MIN_RELATIVE_GAIN: f64 = 1e-12;

/// The bits by which sums are shifted right, so that they fit the precision of a search.
#[derive(Clone, Copy, Default)]
pub(super) struct Shifts {
    pub hessian: u32,
    pub gradient: u32,
}

/// The limits and penalties of one node's search, in the units of its quantized gradients.
#[derive(Clone, Copy)]
pub(crate) struct SplitRules<'a> {
    pub table: &'a Table,
    pub layout: &'a HistogramLayout,
    pub l2: i64,
    pub min_hessian: i64,
    pub min_rows: usize,
    /// A level's mean is shrunk as if it had this many more rows with a gradient of zero.
    pub level_prior: f64,
    /// The expected gain from splitting two levels of pure noise. A categorical split pays a
    /// multiple of this for each level beyond `free_levels`. Zero turns that penalty off.
    pub chance_gain: f64,
    /// The number of levels that a categorical split does not pay for.
    pub free_levels: usize,
    /// Whether a node tries one random threshold of each feature.
    pub random_thresholds: bool,
    /// An upper bound on the absolute sum of gradients of any subset of the node's rows.
    pub gradient_bound: i64,
    /// If the node has no missing values, those seen later go to the larger child. This says
    /// whether children are compared by hessian instead of by rows.
    pub hessian_is_weight: bool,
    /// Each feature's monotone constraint (1, −1 or 0), or empty if there are none.
    pub directions: &'a [i8],
}

impl SplitRules<'_> {
    /// The hessian of a node with these sums, plus the L2 penalty of both its children.
    #[inline(always)]
    pub(super) fn total_weight(&self, sums: Bin) -> i64 {
        self.layout.unpack(sums).hessian + 2 * self.l2
    }

    /// The least shifts after which any sum over the node's rows fits this many bits.
    #[inline(always)]
    pub(super) fn shifts(&self, sums: Bin, hessian_bits: u32, gradient_bits: u32) -> Shifts {
        Shifts {
            hessian: bit_length(self.total_weight(sums) as u64).saturating_sub(hessian_bits),
            gradient: bit_length(self.gradient_bound as u64).saturating_sub(gradient_bits),
        }
    }
    pub fn leaf_score(&self, sums: Bin) -> f64 {
        let BinTotals { negative_gradient, hessian, .. } = self.layout.unpack(sums);
        gain::leaf_score(negative_gradient as f64, hessian as f64, self.l2 as f64)
    }

    /// Gives `stats` the node's totals and limits, shifted right by `shifts`. `len` is the number
    /// of rows that the caller has loaded into `stats`.
    #[inline(always)]
    pub(super) fn load_totals<F: FixedPoint>(
        &self,
        stats: &mut RowStats<F>,
        sums: Bin,
        len: usize,
        shifts: Shifts,
    ) {
        let [hessian, gradient, count] = self.layout.unpack(sums).as_statistics();
        let totals = [hessian >> shifts.hessian, gradient >> shifts.gradient, count].map(F::wrap);
        let l2 = F::wrap(self.l2 >> shifts.hessian);
        stats.len = len;
        stats.statistics.clear();
        let statistic = |array: usize| Statistic { rows: 0..len, array, total: totals[array] };
        stats.statistics.extend([WEIGHTS, TARGETS, COUNTS].map(statistic));
        stats.scoring = Scoring {
            criterion: Criterion::SquaredError,
            n_scored: 2,
            weight: totals[WEIGHTS] + l2 + l2,
            min_weight: F::wrap((self.min_hessian >> shifts.hessian).max(1)) + l2,
            min_rows: F::wrap(self.min_rows as i64),
            weight_scale: 1.0 / (1u64 << shifts.hessian) as f64,
            target_scale: 1.0 / (1u64 << shifts.gradient) as f64,
            tie_tolerance: 0.0,
            l2,
            needs_positive: false,
            level_prior: self.level_prior * hessian as f64 / count as f64,
            heavier_by_rows: !self.hessian_is_weight,
        };
    }

    /// Loads the statistics of a node's rows, for the features that have no histogram.
    pub fn load_rows(&self, stats: &mut RowStats<i64>, sums: Bin, rows: &[Bin]) {
        stats.reserve(rows.len());
        rows.iter()
            .enumerate()
            .for_each(|(index, &row)| stats.set(index, self.layout.unpack(row).as_statistics()));
        self.load_totals(stats, sums, rows.len(), Shifts::default());
    }

    /// A bin's hessian, gradient and count in 32 bits, at the scale of [`Self::load_totals`].
    #[inline(always)]
    pub(super) fn narrow(&self, bin: Bin, shifts: Shifts) -> [i32; 3] {
        let [hessian, gradient, _] = self.layout.unpack(bin).as_statistics();
        let hessian_and_count = bin.0[1];
        // AVX2 has no 64-bit arithmetic shift. A logical one gives the same low 32 bits.
        let shifted = |sum: i64, shift: u32| (sum as u64 >> shift) as i32;
        [
            shifted(hessian, shifts.hessian),
            shifted(gradient, shifts.gradient),
            shifted(hessian_and_count, self.layout.count_shift),
        ]
    }

    /// Decides whether a node tries one random subset of a category's levels. It never does with
    /// hundreds of levels, of which a random half would gain next to nothing.
    #[inline(always)]
    pub(super) fn draws_levels(&self, column: &Column, rng: &mut Rng) -> bool {
        self.random_thresholds
            && !column.has_many_levels()
            && rng.unit() >= SHARE_OF_ORDERED_SEARCHES
    }

    /// Subtracts the L2 penalty from the gain of a node's split. Returns `None` if no gain is left.
    pub fn with_l2_penalty(&self, split: Option<BestSplit>, sums: Bin) -> Option<BestSplit> {
        let BinTotals { negative_gradient, hessian, .. } = self.layout.unpack(sums);
        let penalty = gain::l2_penalty(negative_gradient as f64, hessian as f64, self.l2 as f64);
        let split = split.map(|split| BestSplit { gain: split.gain - penalty, ..split });
        split.filter(|split| split.gain > MIN_RELATIVE_GAIN * self.leaf_score(sums))
    }
}
