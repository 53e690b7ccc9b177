//! The losses whose best prediction is a quantile.

use super::{Gradients, LeafRefit, Objective, RowLoss, Scores, Terms, Weighted, check_quantile};
use crate::quantile::quantile;
use crate::{Dataset, Result};

/// The pinball loss of this quantile.
#[derive(Clone, Copy, Debug)]
pub struct Quantile(pub f64);

/// The absolute residual, whose best prediction is the median.
#[derive(Clone, Copy, Debug)]
pub struct AbsoluteError;

/// A loss that is linear in the residual, with one slope on each side of zero.
#[derive(Clone, Copy)]
struct TwoSlopes {
    /// The slope where the target is above the prediction.
    above: f64,
    /// The slope where the target is below the prediction.
    below: f64,
}

impl RowLoss for TwoSlopes {
    #[inline(always)]
    fn terms(self, y: f64, score: f64, _: f64) -> Terms {
        let residual = y - score;
        let slope = (if residual > 0.0 { self.above } else { 0.0 })
            + (if residual < 0.0 { self.below } else { 0.0 });
        // The true hessian is zero. With one in its place, splits fit the gradients by least
        // squares.
        Terms { loss: slope * residual, gradient: -slope, hessian: 1.0 }
    }
}

impl Objective for Quantile {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        vec![self.leaf_value(&mut scores.residuals(), scores)]
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, TwoSlopes { above: self.0, below: self.0 - 1.0 }))
    }

    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_quantile(self.0, data, name)
    }

    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        Some(self)
    }
}

impl LeafRefit for Quantile {
    fn leaf_value(&self, residuals: &mut [Weighted], _: &Scores) -> f64 {
        quantile(residuals, self.0)
    }

    fn one_sided_factor(&self, are_above: bool) -> f64 {
        // At the true quantile q, the gradients have a standard deviation of √(q (1 − q)).
        let gradient_size = if are_above { self.0 } else { 1.0 - self.0 };
        ((self.0 * (1.0 - self.0)).sqrt() / gradient_size).max(1.0)
    }
}

pub(super) const MEDIAN: Quantile = Quantile(0.5);

impl Objective for AbsoluteError {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        MEDIAN.initial_scores(scores)
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, TwoSlopes { above: 1.0, below: -1.0 }))
    }

    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        Some(&MEDIAN)
    }
}
