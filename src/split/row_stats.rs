//! A node's weights and targets, quantized to integers.
//!
//! The scales are chosen for the node, not for the whole table, so that a small node keeps its
//! precision.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{FixedPoint, Moments};
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Rows;
use crate::math::{power_of_two_below, round};
use crate::model::Criterion;
use crate::simd::lane_numbers;

/// The minimum number of rows and the minimum weight of each child of a split.
#[derive(Clone, Copy)]
pub(crate) struct LeafLimits {
    pub rows: usize,
    pub weight: f64,
}

/// A quantity that is summed to the left of each threshold.
#[derive(Clone)]
pub(super) struct Statistic<F> {
    /// The positions at which it can be nonzero: for a class's weight the rows of that class, and
    /// otherwise all rows.
    pub rows: Range<usize>,
    /// Which [`RowStats::array`] holds its value for each row.
    pub array: usize,
    pub total: F,
}

/// The index in [`RowStats::arrays`] of the rows' weights.
pub(super) const WEIGHTS: usize = 0;
/// The index of the first target, multiplied by the weights.
pub(super) const TARGETS: usize = 1;
/// The index of the row counts, which are one except in a merged row.
pub(super) const COUNTS: usize = 2;

/// The minimum weight of a child is lowered by this share, so that a child exactly at the minimum
/// stays valid despite rounding. Whole numbers of copies are summed exactly, and need less.
const WEIGHT_TOLERANCE: f64 = 1e-12;
const COPIES_TOLERANCE: f64 = f64::EPSILON / 2.0;

/// How a node's statistics are scored.
#[derive(Clone, Copy, Default)]
pub(super) struct Scoring<F> {
    /// A criterion for classes has one statistic for each class in the node. Any other has the
    /// weight, followed by a sum for each target.
    pub criterion: Criterion,
    /// How many statistics the criterion reads. One more, the count of rows, may follow them.
    pub n_scored: usize,
    /// The node's total weight.
    pub weight: F,
    /// The minimum weight of a child.
    pub min_weight: F,
    /// The minimum number of rows in a child.
    pub min_rows: F,
    /// The factor by which weights were multiplied before rounding.
    pub weight_scale: f64,
    /// The factor by which weighted targets were multiplied before rounding.
    pub target_scale: f64,
    /// Scores that differ by no more than this are tied.
    pub tie_tolerance: f64,
    /// The L2 regularization, which is added to each child's weight. `weight` already includes it
    /// twice, and `min_weight` once.
    pub l2: F,
    /// Whether each child needs a positive sum of each target.
    pub needs_positive: bool,
    /// A weight added to each level's own when levels are ordered by mean, to shrink rare ones.
    pub level_prior: f64,
    /// If the node has no missing values, those seen later go to the larger child. This says
    /// whether children are compared by rows instead of by weight.
    pub heavier_by_rows: bool,
}

/// The quantized statistics of each row of a node. A row here may stand for several rows of the
/// table, as after [`Self::merge_default_rows`].
pub(crate) struct RowStats<F> {
    pub(super) len: usize,
    /// Weights, weighted targets and row counts, each with a value for each row.
    pub(super) arrays: [Buffer<F>; 3],
    /// The arrays of a second and further targets.
    extra_target_arrays: Vec<Buffer<F>>,
    pub(super) statistics: Vec<Statistic<F>>,
    pub(super) scoring: Scoring<F>,
    /// For classes: the index of each row's statistic.
    pub(super) statistic_of: Buffer<i32>,
    /// For classes: zero at the first row of each class, and all ones elsewhere. Masking a running
    /// sum with it restarts the sum at each class, so one loop serves all classes.
    pub(super) same_class_mask: Buffer<F>,
}

impl<F: FixedPoint> RowStats<F> {
    pub fn new(criterion: Criterion) -> Self {
        Self {
            len: 0,
            arrays: Default::default(),
            extra_target_arrays: Vec::new(),
            statistics: Vec::new(),
            scoring: Scoring { criterion, ..Scoring::default() },
            statistic_of: Buffer::default(),
            same_class_mask: Buffer::default(),
        }
    }

    #[inline(always)]
    pub(super) fn has_classes(&self) -> bool {
        self.scoring.criterion.is_for_classes()
    }

    #[inline(always)]
    pub(super) fn counts_rows(&self) -> bool {
        self.statistics.len() > self.scoring.n_scored
    }

    /// A statistic's value for each of its rows.
    #[inline(always)]
    pub(super) fn values(&self, statistic: &Statistic<F>) -> &[F] {
        &self.array(statistic.array)[statistic.rows.clone()]
    }

    /// Indices past [`COUNTS`] are those of the second and further targets.
    #[inline(always)]
    pub(super) fn array(&self, array: usize) -> &Buffer<F> {
        self.arrays
            .get(array)
            .unwrap_or_else(|| &self.extra_target_arrays[array - self.arrays.len()])
    }

    /// The index of the first statistic after the classes, or after the weight and the first
    /// target. The statistics from there on cover all rows.
    #[inline(always)]
    pub(super) fn first_extra(&self) -> usize {
        if self.has_classes() { self.scoring.n_scored } else { 2 }
    }

    /// Whether the criterion uses medians. They cannot be found from sums, so rows can be neither
    /// merged nor bucketed.
    #[inline(always)]
    pub(super) fn needs_medians(&self) -> bool {
        self.scoring.criterion == Criterion::AbsoluteError
    }

    /// Gives a row its value in each array.
    #[inline(always)]
    pub(super) fn set(&mut self, row: usize, values: [F; 3]) {
        self.arrays.iter_mut().zip(values).for_each(|(array, value)| *array.at_mut(row) = value);
    }

    /// Loads one numeric target that was already quantized into the sample, at `scale`.
    #[inline(always)]
    pub fn load_quantized<S: Simd>(&mut self, simd: S, rows: Rows, scale: f64, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        for start in steps(rows.len, F::lanes(simd)) {
            self.arrays[TARGETS]
                .store(start, F::widen(simd, &rows.sample.encoded_targets, rows.start + start));
        }
        self.add_number_statistics(simd, scale, 0.0);
    }

    /// Loads one numeric target, and quantizes it for this node.
    #[inline(always)]
    pub fn load_numbers<S: Simd>(
        &mut self,
        simd: S,
        rows: Rows,
        targets: &[f64],
        limits: LeafLimits,
    ) {
        self.load_weights(simd, rows, limits);
        let moments = Moments::of(rows, targets);
        let scale = moments.quantize(rows, targets, 1.0, &mut self.arrays[TARGETS]);
        self.add_number_statistics(simd, scale, moments.sum_of_squares);
    }

    /// Loads any number of numeric targets, for any numeric criterion. Their values must be under 2
    /// in magnitude.
    #[inline(never)]
    pub fn load_vectors<S: Simd>(
        &mut self,
        simd: S,
        rows: Rows,
        targets: &[Vec<f64>],
        criterion: Criterion,
        needs_positive: bool,
        limits: LeafLimits,
    ) {
        self.load_weights(simd, rows, limits);
        self.extra_target_arrays.resize_with(targets.len() - 1, Buffer::default);
        self.extra_target_arrays.iter_mut().for_each(|array| array.reserve(rows.len));
        let moments: Vec<_> = targets.iter().map(|targets| Moments::of(rows, targets)).collect();
        // Deviance needs the values themselves, and the other criteria only their deviations.
        let centred =
            |m: &Moments| if criterion == Criterion::Poisson { m.about_zero() } else { *m };
        let scale = moments.iter().map(|m| centred(m).scale::<F>(1.0)).fold(f64::MAX, f64::min);
        let total = |values: &[F]| values[..rows.len].iter().fold(F::default(), |sum, &a| sum + a);
        self.scoring.weight = total(&self.arrays[WEIGHTS]);
        self.statistics.push(Statistic {
            rows: 0..rows.len,
            array: WEIGHTS,
            total: self.scoring.weight,
        });
        let arrays = std::iter::once((TARGETS, &mut self.arrays[TARGETS]))
            .chain((COUNTS + 1..).zip(&mut self.extra_target_arrays));
        for ((array, values), (targets, moments)) in arrays.zip(targets.iter().zip(&moments)) {
            centred(moments).quantize_at_scale(rows, targets, scale, values);
            self.statistics.push(Statistic { rows: 0..rows.len, array, total: total(values) });
        }
        self.scoring = Scoring { criterion, target_scale: scale, needs_positive, ..self.scoring };
        // The impurity only sets the tolerance for ties, so a rough one serves the other criteria.
        let impurity = |m: &Moments| {
            if criterion == Criterion::SquaredError {
                m.sum_of_squares
            } else {
                centred(m).deviation_bound()
            }
        };
        self.finish_loading(moments.iter().map(impurity).sum());
    }

    /// Sums the loaded weights and weighted targets, and adds a statistic for each of the two.
    #[inline(always)]
    fn add_number_statistics<S: Simd>(&mut self, simd: S, target_scale: f64, impurity: f64) {
        self.scoring.target_scale = target_scale;
        let zero = F::splat(simd, F::default());
        let mut totals = [zero; 2];
        for start in steps(self.len, F::lanes(simd)) {
            let remaining = F::from((self.len - start) as i32);
            let within = lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
            for array in [WEIGHTS, TARGETS] {
                totals[array] += within.select(self.arrays[array].load(simd, start), zero);
            }
        }
        for array in [WEIGHTS, TARGETS] {
            let total = totals[array].reduce_sum();
            self.statistics.push(Statistic { rows: 0..self.len, array, total });
        }
        self.scoring.weight = self.statistics[WEIGHTS].total;
        self.finish_loading(impurity);
    }

    /// Loads a class target. The rows must be sorted by class, which is their encoded target.
    #[inline(always)]
    pub fn load_classes<S: Simd>(&mut self, simd: S, rows: Rows, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        let zero = F::splat(simd, F::default());
        let lanes = F::lanes(simd);
        let (mut end, mut weight) = (0, F::default());
        while end < rows.len {
            let start = end;
            let class = F::from(rows.encoded_target(start));
            let mut sums = zero;
            loop {
                let remaining = F::from((rows.len - end) as i32);
                let in_class = F::widen(simd, &rows.sample.encoded_targets, rows.start + end)
                    .simd_eq(class)
                    & lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
                sums += in_class.select(self.arrays[WEIGHTS].load(simd, end), zero);
                self.mark_class(simd, end, self.statistics.len());
                // Branch instead of always adding the count, so that the next load need not wait
                // for this one.
                if !in_class.all_true() {
                    end += in_class.to_bitmask().count_ones() as usize;
                    break;
                }
                end += lanes;
            }
            *self.same_class_mask.at_mut(start) = F::default();
            let total = sums.reduce_sum();
            self.statistics.push(Statistic { rows: start..end, array: WEIGHTS, total });
            weight += total;
        }
        self.scoring.weight = weight;
        self.finish_loading(weight.as_() as f64 / self.scoring.weight_scale);
    }

    /// Assigns one vector of rows to a class's statistic. This can write past the class's last row,
    /// so classes must be marked in order.
    #[inline(always)]
    fn mark_class<S: Simd>(&mut self, simd: S, start: usize, statistic: usize) {
        self.statistic_of.store(start, S::i32s::splat(simd, statistic as i32));
        self.same_class_mask.store(start, F::splat(simd, (-1).into()));
    }

    #[inline(always)]
    pub(super) fn reserve(&mut self, len: usize) {
        if len + 2 * SLACK >= self.same_class_mask.len() {
            self.arrays.iter_mut().for_each(|array| array.reserve(len));
            self.statistic_of.reserve(len);
            self.same_class_mask.reserve(len);
        }
    }

    /// Starts a node: loads its rows' weights, and converts `limits` to the same scale.
    #[inline(always)]
    fn load_weights<S: Simd>(&mut self, simd: S, rows: Rows, limits: LeafLimits) {
        self.reserve(rows.len);
        self.len = rows.len;
        self.statistics.clear();
        let mut scale = 1.0;
        if rows.sample.weights.is_some() {
            scale = power_of_two_below(F::MAX_SUM / rows.total_weight());
            for (position, value) in self.arrays[WEIGHTS][..rows.len].iter_mut().enumerate() {
                *value = F::wrap(round(rows.weight(position) * scale).max(1));
            }
        } else {
            for start in steps(rows.len, F::lanes(simd)) {
                let copies = F::widen(simd, &rows.sample.copies, rows.start + start);
                self.arrays[WEIGHTS].store(start, copies);
            }
        }
        let tolerance =
            if rows.sample.weights.is_some() { WEIGHT_TOLERANCE } else { COPIES_TOLERANCE };
        let max_invalid_weight = if limits.weight > 0.0 {
            (limits.weight * scale * (1.0 - tolerance)) as i64
        } else {
            0
        };
        self.scoring.weight_scale = scale;
        self.scoring.min_weight = F::wrap(max_invalid_weight + 1);
        self.scoring.min_rows = F::wrap(limits.rows as i64);
    }

    /// Sets the tolerance for ties from the node's total `impurity`, and adds a count of rows if
    /// children have a minimum number of them.
    #[inline(always)]
    fn finish_loading(&mut self, impurity: f64) {
        self.scoring.n_scored = self.statistics.len();
        if F::TIE_TOLERANCE > 0.0 {
            // If both have underflowed, the quotient is NaN, which `max` replaces.
            self.scoring.tie_tolerance = (F::TIE_TOLERANCE * impurity / self.gain(1.0)).max(0.0);
        }
        if self.scoring.min_rows > 1.into() {
            self.arrays[COUNTS][..self.len].fill(1.into());
            let total = F::wrap(self.len as i64);
            self.statistics.push(Statistic { rows: 0..self.len, array: COUNTS, total });
        }
    }

    /// Converts a candidate's score to its gain, the decrease in weight × impurity.
    #[inline(always)]
    pub(super) fn gain(&self, score: f64) -> f64 {
        let Scoring { criterion, n_scored, weight_scale, target_scale, .. } = self.scoring;
        let weight = self.scoring.weight.as_() as f64;
        match criterion {
            Criterion::SquaredError => {
                score / target_scale * weight_scale / (target_scale * weight)
            }
            // Two classes are scored by one statistic, since the other would add the same.
            Criterion::Gini if n_scored == 2 => 2.0 * score / weight / weight_scale,
            Criterion::Gini => score / weight / weight_scale,
            Criterion::Entropy => score * weight / std::f64::consts::LN_2 / weight_scale,
            Criterion::Misclassification => score / weight_scale,
            Criterion::Poisson => score / target_scale,
            Criterion::AbsoluteError => score * (n_scored - 1) as f64 / target_scale,
        }
    }

    /// Gains that differ by no more than this are tied.
    pub fn tied_gain(&self) -> f64 {
        self.gain(self.scoring.tie_tolerance)
    }

    /// Whether this gain is far larger than rounding errors could explain. Targets that were scaled
    /// and centred for an ancestor may have few significant bits left in this node.
    #[inline(always)]
    pub fn is_above_rounding(&self, gain: f64) -> bool {
        let [weight, sum] = [0, 1].map(|statistic| self.statistics[statistic].total.as_() as f64);
        is_above_rounding(
            gain * self.scoring.target_scale * self.scoring.target_scale * weight,
            weight,
            sum,
        )
    }

    /// Copies `all` for the search of a sparse column, merging the rows that have its `default_code` code
    /// into one row, or one for each class. `others` holds the position and code of each remaining
    /// row, sorted by position. The codes of the new rows are written into `codes`.
    #[inline(always)]
    pub(super) fn merge_default_rows<S: Simd>(
        &mut self,
        simd: S,
        all: &Self,
        default_code: i32,
        mut others: &[(u32, i32)],
        codes: &mut Buffer<i32>,
    ) {
        self.reserve(all.len);
        self.extra_target_arrays.resize_with(all.extra_target_arrays.len(), Buffer::default);
        self.extra_target_arrays.iter_mut().for_each(|array| array.reserve(all.len));
        self.statistics.clone_from(&all.statistics);
        self.len = 0;
        self.scoring = all.scoring;
        // Each class is a group of rows. For a numeric target, all rows form one group.
        let n_groups = if all.has_classes() { all.scoring.n_scored } else { 1 };
        for group in 0..n_groups {
            let Statistic { rows, total, .. } = &all.statistics[group];
            let n_kept = others.partition_point(|(position, _)| (*position as usize) < rows.end);
            let kept = others.split_off(..n_kept).unwrap_or_default();
            let start = self.len;
            let counts = all.counts_rows().then(|| (COUNTS, F::wrap(rows.len() as i64)));
            let sums = &all.statistics[1..if all.has_classes() { 1 } else { all.scoring.n_scored }];
            let totals = sums.iter().map(|statistic| (statistic.array, statistic.total));
            // The merged row gets whatever is left of the group's total after the kept rows.
            for (array, mut merged) in
                std::iter::once((WEIGHTS, *total)).chain(totals).chain(counts)
            {
                let source = all.array(array);
                let values = self.arrays.get_mut(array);
                let values =
                    values.unwrap_or_else(|| &mut self.extra_target_arrays[array - COUNTS - 1]);
                for (index, &(position, _)) in kept.iter().enumerate() {
                    let value = source.at(position as usize);
                    *values.at_mut(start + index) = value;
                    merged -= value;
                }
                *values.at_mut(start + n_kept) = merged;
            }
            (start..).zip(kept).for_each(|(row, &(_, code))| *codes.at_mut(row) = code);
            *codes.at_mut(start + n_kept) = default_code;
            self.len += n_kept + usize::from(n_kept < rows.len());
            self.statistics[group].rows = start..self.len;
            for offset in steps(self.len - start, F::lanes(simd)) {
                self.mark_class(simd, start + offset, group);
            }
            *self.same_class_mask.at_mut(start) = F::default();
        }
        let over_all_rows =
            self.statistics.iter_mut().filter(|statistic| statistic.array != WEIGHTS);
        over_all_rows.for_each(|statistic| statistic.rows = 0..self.len);
    }
}

/// Whether a squared-error score is far larger than rounding errors could explain, in a node with
/// this weight and this sum of quantized targets.
#[inline(always)]
pub(crate) fn is_above_rounding(score: f64, weight: f64, sum: f64) -> bool {
    // Rounding moves a sum by at most half a unit for each unit of weight, and scoring it in
    // `f32` by 2⁻²⁴ of its size. These bounds are 64 and 256 times as large.
    const ERROR_PER_WEIGHT: f64 = 32.0;
    const RELATIVE_ERROR: f64 = 1.0 / 65536.0;
    let noise_bound = ERROR_PER_WEIGHT * weight + RELATIVE_ERROR * sum.abs();
    score >= noise_bound * noise_bound
}
