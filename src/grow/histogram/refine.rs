//! Quantizing a node's gradients again, when its tree's scales are too coarse for it.
//!
//! A tree's scales suit the bulk of its rows. In a group of rows with far smaller weights, targets
//! or counts, all gradients can round to zero, and the group would never be split. Such a node gets
//! scales of its own, which its subtree inherits.

use super::Scales;
use crate::gain;
use crate::objective::{GradientBounds, GradientPair, LeafRefit, Scores};
use crate::parallel::Communicator;
use crate::quantile::total_weight;
use crate::split::{BestSplit, Bin, BinTotals, HistogramLayout, QuantizedPair, SplitRules};

/// A gain is trusted if it exceeds what noise of this variance would give, in quantized units.
/// Ordinary gradients have a variance of over 100,000.
const MIN_TRUSTED_VARIANCE: f64 = 64.0;
/// Hessians are rounded up to at least one unit, which understates the gains in a node whose mean
/// hessian is below this.
const MIN_MEAN_HESSIAN: i64 = 16;
/// Unless one of the two scales grows by this factor, it is not worth building another histogram.
const MIN_SCALE_INCREASE: f64 = 256.0;

/// Rows that all lie on one side of their predicted quantile may share a leaf if its value is at
/// least this share of their mean residual.
const MIN_ONE_SIDED_PROGRESS: f64 = 0.5;
/// Under an extreme quantile, a node still counts as one-sided if the other side has up to about
/// this share of the rows that it should have. Parting those few from the rest would gain less than
/// a split of noise, so the tree would never do it.
const MAX_EXCEPTION_SHARE: f64 = 0.1;

/// Decides which nodes need finer gradients, and quantizes those.
#[derive(Clone, Copy)]
pub(crate) struct Refiner<'a> {
    /// Each row's gradient pair before quantization.
    pub pairs: &'a [GradientPair],
    pub layout: &'a HistogramLayout,
    pub l2: f64,
    /// Whether to refine a node whose mean hessian is below [`MIN_MEAN_HESSIAN`].
    pub small_hessians_matter: bool,
    /// Present if leaf values are quantiles of the residuals of `scores`.
    pub leaf_refit: Option<&'a dyn LeafRefit>,
    pub scores: &'a Scores<'a>,
    pub communicator: Communicator<'a>,
}

impl Refiner<'_> {
    /// The most that a split may gain if quantization has hidden it from the search that found
    /// `best_split`, or `None` if that search can be trusted.
    pub(super) fn hidden_gain(
        &self,
        rules: &SplitRules,
        sums: Bin,
        best_split: Option<&BestSplit>,
    ) -> Option<f64> {
        let BinTotals { negative_gradient, hessian, n_rows } = self.layout.unpack(sums);
        if self.small_hessians_matter && hessian + rules.l2 < MIN_MEAN_HESSIAN * n_rows {
            return Some(f64::INFINITY);
        }
        let min_trusted = MIN_TRUSTED_VARIANCE * n_rows as f64 / hessian as f64;
        let factor =
            self.leaf_refit.map_or(0.0, |refit| refit.one_sided_factor(negative_gradient > 0));
        let one_sided_gain = rules.leaf_score(sums) * factor.powi(2);
        // The mean gradient exceeds the standard deviation only if nearly all rows lie on one side.
        let is_nearly_one_sided =
            factor > 1.0 && rules.leaf_score(sums) > rules.chance_gain * n_rows as f64;
        match best_split {
            Some(split) if is_nearly_one_sided => Some(split.gain.max(one_sided_gain)),
            Some(split) if split.gain >= min_trusted => {
                (split.gain < self.gain_from_rounding(rules, sums, split)).then_some(split.gain)
            }
            _ => Some(min_trusted.max(one_sided_gain)),
        }
    }

    /// The gain that rounding alone could give this split, if every gradient were off by one unit,
    /// upward in one child and downward in the other.
    fn gain_from_rounding(&self, rules: &SplitRules, sums: Bin, best_split: &BestSplit) -> f64 {
        let [hessian, _, n_rows] = self.layout.unpack(sums).as_statistics().map(|sum| sum as f64);
        let left = best_split.left_weight + rules.l2 as f64;
        let right = hessian - best_split.left_weight + rules.l2 as f64;
        let n_left = best_split.n_left as f64;
        gain::squared_error(left, right, n_left / left + (n_rows - n_left) / right)
    }

    /// Quantizes this worker's `rows` of a node as finely as possible, and returns the new scales.
    /// `n_rows` counts the node's rows on all workers. Returns `None` and changes nothing if the
    /// new scales would reveal no more than `old` did.
    pub(super) fn requantize(
        &self,
        rows: &[i32],
        n_rows: usize,
        old: Scales,
        quantized: &mut [QuantizedPair],
    ) -> Option<Scales> {
        let one_sided = self.one_sided_pairs(rows);
        let is_one_sided = one_sided.is_some();
        let pairs =
            one_sided.unwrap_or_else(|| rows.iter().map(|&row| self.pairs[row as usize]).collect());
        let new = Scales::finest(self.layout, self.bounds(&pairs, n_rows)?, n_rows, self.l2);
        let increase = (new.gradient / old.gradient).max(new.hessian / old.hessian);
        if increase < MIN_SCALE_INCREASE && !is_one_sided {
            return None;
        }
        for (&row, &pair) in rows.iter().zip(&pairs) {
            quantized[row as usize] = new.quantize(pair);
        }
        Some(new)
    }

    /// Substitute gradient pairs for rows that all lie on one side of their predicted quantile.
    ///
    /// The true gradients of such rows are equal, so they would share one leaf, whose value suits
    /// only the rows nearest to the prediction. The substitutes grow with the residuals instead.
    /// Returns `None` if the rows lie on both sides, or if one leaf serves them well enough.
    fn one_sided_pairs(&self, rows: &[i32]) -> Option<Vec<GradientPair>> {
        let refit = self.leaf_refit?;
        let mut residuals: Vec<_> =
            rows.iter().map(|&row| self.scores.residual(row as usize)).collect();
        let n_above = residuals.iter().filter(|residual| residual.value > 0.0).count();
        let n_below = residuals.iter().filter(|residual| residual.value < 0.0).count();
        let factor = refit.one_sided_factor(n_above > n_below);
        // At the true quantile, the rows on the two sides are in the ratio 1 : factor².
        let max_exceptions =
            MAX_EXCEPTION_SHARE * rows.len() as f64 * (1.0 - factor.powi(-2)) / factor.powi(2);
        if n_above.min(n_below) as f64 > max_exceptions {
            return None;
        }
        let weight = total_weight(&residuals);
        let mean: f64 =
            residuals.iter().map(|residual| residual.value * (residual.weight / weight)).sum();
        let scaled_pairs = rows.iter().zip(&residuals).map(|(&row, residual)| {
            let GradientPair { gradient, hessian } = self.pairs[row as usize];
            let scale = (factor * residual.value / mean).max(0.0);
            GradientPair { gradient: gradient * scale as f32, hessian }
        });
        let scaled_pairs = scaled_pairs.collect();
        (refit.leaf_value(&mut residuals, self.scores) / mean < MIN_ONE_SIDED_PROGRESS)
            .then_some(scaled_pairs)
    }

    /// The bounds of a node's gradient pairs over all workers, or `None` if the pairs are all
    /// equal, so that no split can gain anything.
    fn bounds(&self, pairs: &[GradientPair], n_rows: usize) -> Option<GradientBounds> {
        // Minima are kept as maxima of the negated values, so that one all-reduce finds all four.
        let mut maxima = [f32::MIN; 4];
        for &GradientPair { gradient, hessian } in pairs {
            let values = [gradient, -gradient, hessian, -hessian];
            maxima = std::array::from_fn(|index| maxima[index].max(values[index]));
        }
        let [gradient, negated_gradient, hessian, negated_hessian] =
            self.communicator.max(maxima.map(f64::from));
        (gradient > -negated_gradient || hessian > -negated_hessian).then_some(GradientBounds {
            max_gradient: gradient.abs().max(negated_gradient.abs()),
            max_hessian: hessian,
            total_hessian: hessian * n_rows as f64,
        })
    }
}
