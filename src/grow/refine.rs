//! Rounding a node's gradients again, when its tree's scales are too coarse for it.
//!
//! A tree's scales suit the bulk of its rows. A group of rows with far smaller weights, targets or
//! counts can round to zero, and would never be split. Such a node and its subtree get their own.

use super::Scales;
use crate::loss::{Extent, GradientPair, Scores};
use crate::parallel::Team;
use crate::split::{Bin, Choice, Layout, Newton, QuantizedPair};

/// A gain is trusted if it is more than noise of this variance would give, in rounding units.
/// Ordinary gradients have a variance of over 100,000.
const LEAST_TRUSTED_VARIANCE: f64 = 64.0;
/// Hessians are rounded up to one unit, which understates the gains where their mean is below this.
const LEAST_MEAN_HESSIAN: i64 = 16;
/// A smaller rise in both scales is not worth another histogram.
const LEAST_RISE: f64 = 256.0;

/// A search that may have missed the best split.
#[derive(Clone, Copy)]
pub(super) struct Coarse {
    /// What that split may gain, at the node's scales.
    pub most_gain: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Refiner<'a> {
    pub pairs: &'a [GradientPair],
    pub layout: &'a Layout,
    pub l2: f64,
    pub small_hessians_matter: bool,
    /// Present if leaf values are quantiles of these scores' residuals.
    pub quantile_scores: Option<&'a Scores<'a>>,
    pub team: Team<'a>,
}

impl Refiner<'_> {
    /// `None` if a search of the node that found this `choice` can be trusted.
    pub(super) fn judge(
        &self,
        newton: &Newton,
        sums: Bin,
        choice: Option<&Choice>,
    ) -> Option<Coarse> {
        let [hessian, gradient, n_rows] = self.layout.unpack(sums);
        if self.small_hessians_matter && hessian + newton.l2 < LEAST_MEAN_HESSIAN * n_rows {
            return Some(Coarse { most_gain: f64::INFINITY });
        }
        let least_trusted = LEAST_TRUSTED_VARIANCE * n_rows as f64 / hessian as f64;
        let if_one_sided = self.quantile_scores.map_or(0.0, |scores| {
            newton.score(sums) * scores.loss.one_sided_factor(gradient as f64).powi(2)
        });
        match choice {
            Some(choice) if choice.gain >= least_trusted => {
                let is_biased = choice.gain < self.gain_of_bias(newton, sums, choice);
                is_biased.then_some(Coarse { most_gain: choice.gain })
            }
            _ => Some(Coarse { most_gain: least_trusted.max(if_one_sided) }),
        }
    }

    /// What a split would gain if each row's gradient were one unit off, in its side's favour.
    fn gain_of_bias(&self, newton: &Newton, sums: Bin, choice: &Choice) -> f64 {
        let [hessian, _, n_rows] = self.layout.unpack(sums).map(|sum| sum as f64);
        let left = choice.left_weight + newton.l2 as f64;
        let right = hessian - choice.left_weight + newton.l2 as f64;
        let n_left = choice.n_left as f64;
        (n_left / left + (n_rows - n_left) / right).powi(2) * (left * right / (left + right))
    }

    /// Rounds this process's `rows` of a node of `n_rows` as finely as can be, and returns the
    /// scales. `None`, with nothing changed, if that would show no more than `old` did.
    pub(super) fn round_again(
        &self,
        rows: &[i32],
        n_rows: usize,
        old: Scales,
        quantized: &mut [QuantizedPair],
    ) -> Option<Scales> {
        let one_sided = self.quantile_scores.and_then(|s| s.one_sided_pairs(rows, self.pairs));
        let is_one_sided = one_sided.is_some();
        let pairs =
            one_sided.unwrap_or_else(|| rows.iter().map(|&row| self.pairs[row as usize]).collect());
        let new = Scales::finest(self.layout, self.extent(&pairs, n_rows)?, n_rows, self.l2);
        let rise = (new.gradient / old.gradient).max(new.hessian / old.hessian);
        if rise < LEAST_RISE && !is_one_sided {
            return None;
        }
        for (&row, &pair) in rows.iter().zip(&pairs) {
            quantized[row as usize] = new.round(pair);
        }
        Some(new)
    }

    /// Over the whole team. `None` if all pairs are equal, so that no split can gain.
    fn extent(&self, pairs: &[GradientPair], n_rows: usize) -> Option<Extent> {
        // Minima are kept as the maxima of the negatives.
        let mut maxima = [f32::MIN; 4];
        for &GradientPair { gradient, hessian } in pairs {
            let own = [gradient, -gradient, hessian, -hessian];
            maxima = std::array::from_fn(|index| maxima[index].max(own[index]));
        }
        let mut maxima = maxima.map(f64::from);
        self.team.fold(&mut maxima, |_, a, b| a.max(b));
        let [gradient, negated_gradient, hessian, negated_hessian] = maxima;
        (gradient > -negated_gradient || hessian > -negated_hessian).then_some(Extent {
            most_gradient: gradient.abs().max(negated_gradient.abs()),
            most_hessian: hessian,
            total_hessian: hessian * n_rows as f64,
        })
    }
}
