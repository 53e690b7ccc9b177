//! Rounding a node's gradients again, when its tree's scales are too coarse for it.
//!
//! A tree's scales suit the bulk of its rows. A group of rows with far smaller weights, targets or
//! counts can round to zero, and would never be split. Such a node and its subtree get their own.

use super::Scales;
use crate::gain;
use crate::objective::{GradientBounds, GradientPair, LeafRefit, Scores};
use crate::parallel::Communicator;
use crate::quantile::total_weight;
use crate::split::{BestSplit, Bin, BinTotals, HistogramLayout, QuantizedPair, SplitRules};

/// A gain is trusted if it is more than noise of this variance would give, in rounding units.
/// Ordinary gradients have a variance of over 100,000.
const MIN_TRUSTED_VARIANCE: f64 = 64.0;
/// Hessians are rounded up to one unit, which understates the gains where their mean is below this.
const MIN_MEAN_HESSIAN: i64 = 16;
/// A smaller rise in both scales is not worth another histogram.
const MIN_RISE: f64 = 256.0;

/// Rows on one side of their quantile share a leaf if its value is at least this share of their mean
/// residual.
const MIN_ONE_SIDED_PROGRESS: f64 = 0.5;

#[derive(Clone, Copy)]
pub(crate) struct Refiner<'a> {
    pub pairs: &'a [GradientPair],
    pub layout: &'a HistogramLayout,
    pub l2: f64,
    pub small_hessians_matter: bool,
    /// Present if leaf values are quantiles of the residuals of `scores`.
    pub leaf_refit: Option<&'a dyn LeafRefit>,
    pub scores: &'a Scores<'a>,
    pub communicator: Communicator<'a>,
}

impl Refiner<'_> {
    /// The most that a split may gain if rounding has hidden it from the search that found `choice`.
    /// `None` if that search can be trusted.
    pub(super) fn assess(
        &self,
        rules: &SplitRules,
        sums: Bin,
        choice: Option<&BestSplit>,
    ) -> Option<f64> {
        let BinTotals { negative_gradient, hessian, n_rows } = self.layout.unpack(sums);
        if self.small_hessians_matter && hessian + rules.l2 < MIN_MEAN_HESSIAN * n_rows {
            return Some(f64::INFINITY);
        }
        let min_trusted = MIN_TRUSTED_VARIANCE * n_rows as f64 / hessian as f64;
        let if_one_sided = self.leaf_refit.map_or(0.0, |refit| {
            rules.leaf_score(sums) * refit.one_sided_factor(negative_gradient > 0).powi(2)
        });
        match choice {
            Some(choice) if choice.gain >= min_trusted => {
                (choice.gain < self.gain_of_bias(rules, sums, choice)).then_some(choice.gain)
            }
            _ => Some(min_trusted.max(if_one_sided)),
        }
    }

    /// What a split would gain if each row's gradient were one unit off, in its side's favour.
    fn gain_of_bias(&self, rules: &SplitRules, sums: Bin, choice: &BestSplit) -> f64 {
        let [hessian, _, n_rows] = self.layout.unpack(sums).as_statistics().map(|sum| sum as f64);
        let left = choice.left_weight + rules.l2 as f64;
        let right = hessian - choice.left_weight + rules.l2 as f64;
        let n_left = choice.n_left as f64;
        gain::squared_error(left, right, n_left / left + (n_rows - n_left) / right)
    }

    /// Rounds this worker's `rows` of a node of `n_rows` as finely as can be, and returns the
    /// scales. `None`, with nothing changed, if that would show no more than `old` did.
    pub(super) fn round_again(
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
        let rise = (new.gradient / old.gradient).max(new.hessian / old.hessian);
        if rise < MIN_RISE && !is_one_sided {
            return None;
        }
        for (&row, &pair) in rows.iter().zip(&pairs) {
            quantized[row as usize] = new.round(pair);
        }
        Some(new)
    }

    /// Gradient pairs by which to split rows that all lie on one side of their quantile.
    ///
    /// Their true gradients are equal, so they would share one leaf, whose value suits only the rows
    /// nearest to the prediction. These gradients grow with the residuals instead. `None` if the rows
    /// lie on both sides, or if one leaf serves them well enough.
    fn one_sided_pairs(&self, rows: &[i32]) -> Option<Vec<GradientPair>> {
        let refit = self.leaf_refit?;
        let mut residuals: Vec<_> =
            rows.iter().map(|&row| self.scores.residual(row as usize)).collect();
        let side = residuals[0].value.signum();
        if residuals.iter().any(|residual| residual.value * side < 0.0) {
            return None;
        }
        let (weight, factor) = (total_weight(&residuals), refit.one_sided_factor(side > 0.0));
        let mean: f64 =
            residuals.iter().map(|residual| residual.value * (residual.weight / weight)).sum();
        let stretched = rows.iter().zip(&residuals).map(|(&row, residual)| {
            let GradientPair { gradient, hessian } = self.pairs[row as usize];
            GradientPair { gradient: gradient * (factor * residual.value / mean) as f32, hessian }
        });
        let stretched = stretched.collect();
        (refit.leaf_value(&mut residuals, self.scores) / mean < MIN_ONE_SIDED_PROGRESS)
            .then_some(stretched)
    }

    /// Over all workers. `None` if all pairs are equal, so that no split can gain.
    fn bounds(&self, pairs: &[GradientPair], n_rows: usize) -> Option<GradientBounds> {
        // Minima are kept as the maxima of the negatives.
        let mut maxima = [f32::MIN; 4];
        for &GradientPair { gradient, hessian } in pairs {
            let own = [gradient, -gradient, hessian, -hessian];
            maxima = std::array::from_fn(|index| maxima[index].max(own[index]));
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
