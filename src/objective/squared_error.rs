//! Least squares.

use super::{Gradients, Objective, RowLoss, Scores, Terms, Units};
use crate::Result;

/// The squared residual. Its gradient and hessian are those of half the loss, so a gradient is
/// minus the residual.
#[derive(Clone, Copy, Debug)]
pub struct SquaredError;

impl RowLoss for SquaredError {
    #[inline(always)]
    fn terms(self, y: f64, score: f64, _: f64) -> Terms {
        let error = score - y;
        Terms { loss: error * error, gradient: error, hessian: 1.0 }
    }
}

impl Objective for SquaredError {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        // Measuring from one of the residuals keeps the mean of equal targets exact.
        let origin = scores.communicator.broadcast(scores.residual(0).value);
        vec![origin + scores.mean(|y, score| y - score - origin)]
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, *self))
    }

    fn units(&self, scores: &Scores) -> Units {
        Units { gradient: scores.mean(|y, score| (y - score).abs()), hessian: 1.0 }
    }

    fn predicts_mean(&self) -> bool {
        true
    }
}
