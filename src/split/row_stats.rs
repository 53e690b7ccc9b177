//! A node's targets and weights as integers, scaled to the node so that they keep their precision.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::{FixedPoint, Moments};
use crate::buffer::{Buffer, SLACK, steps};
use crate::data::Rows;
use crate::math::{power_of_two_below, round};
use crate::model::Criterion;
use crate::simd::lane_numbers;

/// The least that each child of a split must get.
#[derive(Clone, Copy)]
pub(crate) struct LeafLimits {
    pub rows: usize,
    pub weight: f64,
}

/// A quantity that is summed to the left of each threshold. It is zero outside a run of rows, which
/// for a class's weight is the rows of that class.
#[derive(Clone)]
pub(super) struct Statistic<F> {
    pub rows: Range<usize>,
    /// Which [`RowStats::array`] holds its value for each row.
    pub array: usize,
    pub total: F,
}

pub(super) const WEIGHTS: usize = 0;
pub(super) const SUMS: usize = 1;
pub(super) const COUNTS: usize = 2;

/// How a node's statistics are scored.
#[derive(Clone, Copy, Default)]
pub(super) struct Scoring<F> {
    /// For numbers the statistics are weight and a sum for each target; otherwise one for each class.
    pub criterion: Criterion,
    /// How many statistics the criterion reads. One more may follow them, which counts rows.
    pub n_scored: usize,
    pub weight: F,
    pub min_weight: F,
    pub min_rows: F,
    /// The factors by which weights and weighted targets were multiplied before rounding.
    pub weight_scale: f64,
    pub target_scale: f64,
    /// Scores that differ by no more are tied.
    pub tie_tolerance: f64,
    /// Added to each child's weight, which `weight` and `min_weight` allow for.
    pub l2: F,
    /// Whether each child needs a positive sum of each target.
    pub needs_positive: bool,
    /// Added to each level's weight when levels are ordered by mean.
    pub level_prior: f64,
    /// Whether the heavier child is the one with more rows, whatever their weight.
    pub heavier_by_rows: bool,
}

/// The quantized statistics of each row of a node. For a sparse column, the rows that have its
/// commonest code may be merged into one.
pub(crate) struct RowStats<F> {
    pub(super) len: usize,
    /// Weights, weighted targets and row counts, each with a value for each row.
    pub(super) arrays: [Buffer<F>; 3],
    /// The arrays of a second and further targets.
    more_arrays: Vec<Buffer<F>>,
    pub(super) statistics: Vec<Statistic<F>>,
    pub(super) scoring: Scoring<F>,
    /// With classes: each row's statistic, and all ones unless it is the first in that statistic.
    /// They let one loop serve all classes, however few rows each has.
    pub(super) statistic_of: Buffer<i32>,
    pub(super) continues: Buffer<F>,
}

impl<F: FixedPoint> RowStats<F> {
    pub fn new(criterion: Criterion) -> Self {
        let scoring = Scoring { criterion, ..Scoring::default() };
        let (arrays, statistics, statistic_of, continues) = Default::default();
        Self {
            len: 0,
            arrays,
            more_arrays: Vec::new(),
            statistics,
            scoring,
            statistic_of,
            continues,
        }
    }

    #[inline(always)]
    pub(super) fn by_class(&self) -> bool {
        self.scoring.criterion.is_for_classes()
    }

    #[inline(always)]
    pub(super) fn counts_rows(&self) -> bool {
        self.statistics.len() > self.scoring.n_scored
    }

    #[inline(always)]
    pub(super) fn values(&self, statistic: &Statistic<F>) -> &[F] {
        &self.array(statistic.array)[statistic.rows.clone()]
    }

    #[inline(always)]
    pub(super) fn array(&self, array: usize) -> &Buffer<F> {
        self.arrays.get(array).unwrap_or_else(|| &self.more_arrays[array - self.arrays.len()])
    }

    /// The first statistic after those of the classes, or after weight and one target. Each from there
    /// on covers all rows.
    #[inline(always)]
    pub(super) fn first_extra(&self) -> usize {
        if self.by_class() { self.scoring.n_scored } else { 2 }
    }

    /// Whether only the kernels that gather a code for each row can search it.
    #[inline(always)]
    pub(super) fn needs_each_row(&self) -> bool {
        self.scoring.criterion == Criterion::AbsoluteError
    }

    /// Gives a row its value in each array.
    #[inline(always)]
    pub(super) fn set(&mut self, row: usize, values: [F; 3]) {
        self.arrays.iter_mut().zip(values).for_each(|(array, value)| *array.at_mut(row) = value);
    }

    /// Takes a numeric target from the rows' encoded targets, which were quantized at `scale`.
    #[inline(always)]
    pub fn load_quantized<S: Simd>(&mut self, simd: S, rows: Rows, scale: f64, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        for start in steps(rows.len, F::lanes(simd)) {
            self.arrays[SUMS]
                .store(start, F::widen(simd, &rows.sample.encoded_targets, rows.start + start));
        }
        self.add_number_statistics(simd, scale, 0.0);
    }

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
        let scale = moments.quantize(rows, targets, 1.0, &mut self.arrays[SUMS]);
        self.add_number_statistics(simd, scale, moments.squares);
    }

    /// For any number of targets, each under 2 in magnitude, and any numeric criterion.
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
        self.more_arrays.resize_with(targets.len() - 1, Buffer::default);
        self.more_arrays.iter_mut().for_each(|array| array.reserve(rows.len));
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
        let arrays = std::iter::once((SUMS, &mut self.arrays[SUMS]))
            .chain((COUNTS + 1..).zip(&mut self.more_arrays));
        for ((array, values), (targets, moments)) in arrays.zip(targets.iter().zip(&moments)) {
            centred(moments).write(rows, targets, scale, values);
            self.statistics.push(Statistic { rows: 0..rows.len, array, total: total(values) });
        }
        self.scoring = Scoring { criterion, target_scale: scale, needs_positive, ..self.scoring };
        let size = |m: &Moments| {
            if criterion == Criterion::SquaredError { m.squares } else { centred(m).bound() }
        };
        self.finish_loading(moments.iter().map(size).sum());
    }

    #[inline(always)]
    fn add_number_statistics<S: Simd>(&mut self, simd: S, target_scale: f64, impurity: f64) {
        self.scoring.target_scale = target_scale;
        let zero = F::splat(simd, F::default());
        let mut totals = [zero; 2];
        for start in steps(self.len, F::lanes(simd)) {
            let remaining = F::from((self.len - start) as i32);
            let within = lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
            for array in [WEIGHTS, SUMS] {
                totals[array] += within.select(self.arrays[array].load(simd, start), zero);
            }
        }
        for array in [WEIGHTS, SUMS] {
            let total = totals[array].reduce_sum();
            self.statistics.push(Statistic { rows: 0..self.len, array, total });
        }
        self.scoring.weight = self.statistics[WEIGHTS].total;
        self.finish_loading(impurity);
    }

    /// The rows' encoded targets are their classes, in order.
    #[inline(always)]
    pub fn load_classes<S: Simd>(&mut self, simd: S, rows: Rows, limits: LeafLimits) {
        self.load_weights(simd, rows, limits);
        let (zero, lanes) = (F::splat(simd, F::default()), F::lanes(simd));
        let (mut end, mut weight) = (0, F::default());
        while end < rows.len {
            let (start, class, mut sums) = (end, F::from(rows.encoded_target(end)), zero);
            loop {
                let remaining = F::from((rows.len - end) as i32);
                let in_class = F::widen(simd, &rows.sample.encoded_targets, rows.start + end)
                    .simd_eq(class)
                    & lane_numbers::<S, F::Ints<S>>(simd).simd_lt(remaining);
                sums += in_class.select(self.arrays[WEIGHTS].load(simd, end), zero);
                self.mark_class(simd, end, self.statistics.len());
                // A branch, not a count, so that the next load need not wait for this one.
                if !in_class.all_true() {
                    end += in_class.to_bitmask().count_ones() as usize;
                    break;
                }
                end += lanes;
            }
            *self.continues.at_mut(start) = F::default();
            let total = sums.reduce_sum();
            self.statistics.push(Statistic { rows: start..end, array: WEIGHTS, total });
            weight += total;
        }
        self.scoring.weight = weight;
        self.finish_loading(weight.as_() as f64 / self.scoring.weight_scale);
    }

    /// Marks a vector of rows. Classes must be marked in order, since each writes past its end.
    #[inline(always)]
    fn mark_class<S: Simd>(&mut self, simd: S, start: usize, statistic: usize) {
        self.statistic_of.store(start, S::i32s::splat(simd, statistic as i32));
        self.continues.store(start, F::splat(simd, (-1).into()));
    }

    #[inline(always)]
    pub(super) fn reserve(&mut self, len: usize) {
        if len + 2 * SLACK >= self.continues.len() {
            self.arrays.iter_mut().for_each(|array| array.reserve(len));
            self.statistic_of.reserve(len);
            self.continues.reserve(len);
        }
    }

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
        // A child that is exactly at the limit must stay valid despite rounding.
        let slack = if rows.sample.weights.is_some() { 1e-12 } else { f64::EPSILON / 2.0 };
        let least =
            if limits.weight > 0.0 { (limits.weight * scale * (1.0 - slack)) as i64 } else { 0 };
        self.scoring.weight_scale = scale;
        self.scoring.min_weight = F::wrap(least + 1);
        self.scoring.min_rows = F::wrap(limits.rows as i64);
    }

    #[inline(always)]
    fn finish_loading(&mut self, impurity: f64) {
        self.scoring.n_scored = self.statistics.len();
        if F::TIE_TOLERANCE > 0.0 {
            self.scoring.tie_tolerance = F::TIE_TOLERANCE * impurity / self.gain(1.0);
        }
        if self.scoring.min_rows > 1.into() {
            self.arrays[COUNTS][..self.len].fill(1.into());
            let total = F::wrap(self.len as i64);
            self.statistics.push(Statistic { rows: 0..self.len, array: COUNTS, total });
        }
    }

    /// A candidate's score as the fall in weight × impurity.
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

    /// Gains that differ by no more are tied.
    pub fn tied_gain(&self) -> f64 {
        self.gain(self.scoring.tie_tolerance)
    }

    /// Whether a split of this gain is far larger than rounding could explain. It is for targets that
    /// were scaled and centred for an ancestor, and so may have few bits left in this node.
    #[inline(always)]
    pub fn is_above_rounding(&self, gain: f64) -> bool {
        let [weight, sum] = [0, 1].map(|statistic| self.statistics[statistic].total.as_() as f64);
        // Rounding moves a sum by at most half a unit for each unit of weight, and scoring it in `f32`
        // by 2⁻²⁴ of its size. These bounds are 64 and 256 times as large.
        const ERROR_PER_WEIGHT: f64 = 32.0;
        const RELATIVE_ERROR: f64 = 1.0 / 65536.0;
        let noise_bound = ERROR_PER_WEIGHT * weight + RELATIVE_ERROR * sum.abs();
        gain * self.scoring.target_scale * self.scoring.target_scale * weight
            >= noise_bound * noise_bound
    }

    /// Becomes `all`, with the rows that are not among `others` (position and code, by position) merged
    /// into one for each class. The codes of the new rows go into `codes`.
    #[inline(always)]
    pub(super) fn merge_default_rows<S: Simd>(
        &mut self,
        simd: S,
        all: &Self,
        common: i32,
        mut others: &[(u32, i32)],
        codes: &mut Buffer<i32>,
    ) {
        self.reserve(all.len);
        self.more_arrays.resize_with(all.more_arrays.len(), Buffer::default);
        self.more_arrays.iter_mut().for_each(|array| array.reserve(all.len));
        self.statistics.clone_from(&all.statistics);
        (self.len, self.scoring) = (0, all.scoring);
        for run in 0..if all.by_class() { all.scoring.n_scored } else { 1 } {
            let Statistic { rows, total, .. } = &all.statistics[run];
            let n_kept = others.partition_point(|(position, _)| (*position as usize) < rows.end);
            let (kept, start) = (others.split_off(..n_kept).unwrap_or_default(), self.len);
            let counts = all.counts_rows().then(|| (COUNTS, F::wrap(rows.len() as i64)));
            let sums = &all.statistics[1..if all.by_class() { 1 } else { all.scoring.n_scored }];
            let totals = sums.iter().map(|statistic| (statistic.array, statistic.total));
            for (array, mut rest) in std::iter::once((WEIGHTS, *total)).chain(totals).chain(counts)
            {
                let (source, values) = (all.array(array), self.arrays.get_mut(array));
                let values = values.unwrap_or_else(|| &mut self.more_arrays[array - COUNTS - 1]);
                for (index, &(position, _)) in kept.iter().enumerate() {
                    let value = source.at(position as usize);
                    *values.at_mut(start + index) = value;
                    rest -= value;
                }
                *values.at_mut(start + n_kept) = rest;
            }
            (start..).zip(kept).for_each(|(row, &(_, code))| *codes.at_mut(row) = code);
            *codes.at_mut(start + n_kept) = common;
            self.len += n_kept + usize::from(n_kept < rows.len());
            self.statistics[run].rows = start..self.len;
            for offset in steps(self.len - start, F::lanes(simd)) {
                self.mark_class(simd, start + offset, run);
            }
            *self.continues.at_mut(start) = F::default();
        }
        let whole = self.statistics.iter_mut().filter(|statistic| statistic.array != WEIGHTS);
        whole.for_each(|statistic| statistic.rows = 0..self.len);
    }
}
