//! The limits and penalties of a boosted node's split search.
//!
//! With the hessian as weight and the negative gradient as weighted target, the second-order gain is
//! the squared-error gain less a constant. So candidates are scored as in any regression tree.

use super::{Bin, BinTotals, HistogramLayout};
use crate::data::{Column, Table};
use crate::gain;
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::row_stats::{COUNTS, SUMS, Scoring, Statistic, WEIGHTS};
use crate::split::{BestSplit, FixedPoint, RowStats};

/// Random subsets alone learn a strong category slowly, so this share of nodes searches its levels.
const SHARE_OF_LEVELS_IN_ORDER: f64 = 0.3;

/// A gain below this share of the node's score is only rounding.
const MIN_RELATIVE_GAIN: f64 = 1e-12;

/// The bits by which sums are shifted right, so that they fit the precision of a search.
#[derive(Clone, Copy, Default)]
pub(super) struct Shifts {
    pub hessian: u32,
    pub gradient: u32,
}

/// The rules of one node's search, in the units of its rounded gradients.
#[derive(Clone, Copy)]
pub(crate) struct SplitRules<'a> {
    pub table: &'a Table,
    pub layout: &'a HistogramLayout,
    pub l2: i64,
    pub min_hessian: i64,
    pub min_rows: usize,
    /// A level's mean is shrunk as if it had this many more rows without gradient.
    pub level_prior: f64,
    /// What splitting two levels of noise would gain. Each level past `free_levels` takes a multiple of
    /// this from a split's gain. It is zero if levels cost nothing.
    pub chance_gain: f64,
    pub free_levels: usize,
    /// Whether a node tries one random threshold of each feature.
    pub is_random: bool,
    /// No subset of the node's rows has a larger sum of gradients.
    pub gradient_bound: i64,
    /// Where the node has no missing values, new ones go to the child with the larger hessian if this
    /// is true, and else to the child with more rows.
    pub hessian_is_weight: bool,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub directions: &'a [i8],
}

impl SplitRules<'_> {
    pub fn leaf_score(&self, sums: Bin) -> f64 {
        let BinTotals { negative_gradient, hessian, .. } = self.layout.unpack(sums);
        gain::leaf_score(negative_gradient as f64, hessian as f64, self.l2 as f64)
    }

    /// Gives `stats` the totals and the limits of a node that has `len` rows in them.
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
        stats.statistics.extend([WEIGHTS, SUMS, COUNTS].map(statistic));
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

    /// A bin's sums, at the scale of [`Self::load_totals`].
    #[inline(always)]
    pub(super) fn narrow(&self, bin: Bin, shifts: Shifts) -> [i32; 3] {
        // The bits that are kept are the same without the sign, for which AVX2 has no shift.
        let ([hessian, gradient, _], rest) = (self.layout.unpack(bin).as_statistics(), bin.0[1]);
        let low = |sum: i64, shift: u32| (sum as u64 >> shift) as i32;
        [
            low(hessian, shifts.hessian),
            low(gradient, shifts.gradient),
            low(rest, self.layout.count_shift),
        ]
    }

    /// Whether a node tries one random subset of a category's levels. A random half of hundreds of
    /// levels would tell next to nothing.
    #[inline(always)]
    pub(super) fn draws_levels(&self, column: &Column, rng: &mut Rng) -> bool {
        self.is_random && !column.has_many_levels() && rng.unit() >= SHARE_OF_LEVELS_IN_ORDER
    }

    /// Takes the L2 penalty from the gain of a node's split. `None` if no real gain is left.
    pub fn with_l2_penalty(&self, split: Option<BestSplit>, sums: Bin) -> Option<BestSplit> {
        let BinTotals { negative_gradient, hessian, .. } = self.layout.unpack(sums);
        let penalty = gain::l2_penalty(negative_gradient as f64, hessian as f64, self.l2 as f64);
        let split = split.map(|split| BestSplit { gain: split.gain - penalty, ..split });
        split.filter(|split| split.gain > MIN_RELATIVE_GAIN * self.leaf_score(sums))
    }
}
