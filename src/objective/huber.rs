//! Huber's loss, as in Friedman (2001).

use super::quantile::MEDIAN;
use super::{
    Gradients, LeafRefit, Objective, RowLoss, Scores, SquaredError, Terms, Units, Weighted,
    check_quantile,
};
use crate::quantile::{quantile, total_weight};
use crate::{Dataset, Result};

/// Half the squared residual up to a delta, and linear beyond it. The field is a quantile: before
/// each round, delta is set to that quantile of the absolute residuals.
#[derive(Clone, Copy, Debug)]
pub struct Huber(pub f64);

/// Huber's loss at one value of delta.
#[derive(Clone, Copy)]
struct FixedDelta(f64);

impl RowLoss for FixedDelta {
    #[inline(always)]
    fn terms(self, y: f64, score: f64, _: f64) -> Terms {
        let residual = y - score;
        let clipped = residual.max(-self.0).min(self.0);
        Terms { loss: clipped * (residual - clipped / 2.0), gradient: -clipped, hessian: 1.0 }
    }
}

impl Objective for Huber {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        MEDIAN.initial_scores(scores)
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, FixedDelta(scores.residual_scale())))
    }

    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_quantile(self.0, data, name)
    }

    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        Some(self)
    }

    fn residual_scale(&self, scores: &Scores) -> f64 {
        let mut magnitudes = scores.residuals();
        magnitudes.iter_mut().for_each(|magnitude| magnitude.value = magnitude.value.abs());
        // Rows that are fitted exactly must not shrink the delta, and with it all learning, to
        // zero.
        magnitudes.retain(|magnitude| magnitude.value > 0.0 && magnitude.weight > 0.0);
        if magnitudes.is_empty() { 0.0 } else { quantile(&mut magnitudes, self.0) }
    }

    fn units(&self, scores: &Scores) -> Units {
        SquaredError.units(scores)
    }
}

impl LeafRefit for Huber {
    /// The median residual, plus the mean deviation from it, with each deviation clipped at ±delta.
    fn leaf_value(&self, residuals: &mut [Weighted], scores: &Scores) -> f64 {
        let (median, delta) = (MEDIAN.leaf_value(residuals, scores), scores.residual_scale());
        let clipped = residuals
            .iter()
            .map(|residual| residual.weight * (residual.value - median).clamp(-delta, delta));
        median + clipped.sum::<f64>() / total_weight(residuals)
    }
}
