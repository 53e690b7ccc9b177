//! The gamma deviance.

use super::{Gradients, Link, Objective, RowLoss, Scores, Terms, check_numbers};
use crate::math::{exp, ln};
use crate::{Dataset, Result};

/// The gamma deviance of a positive target, with a log link. Its gradient and hessian are those of
/// half the deviance.
#[derive(Clone, Copy, Debug)]
pub struct Gamma;

impl RowLoss for Gamma {
    #[inline(always)]
    fn exponential(self, score: f64) -> f64 {
        exp(-score)
    }

    #[inline(always)]
    fn terms(self, y: f64, _score: f64, inverse_mean: f64) -> Terms {
        let ratio = y * inverse_mean;
        Terms { loss: 2.0 * (ratio - ln(ratio) - 1.0), gradient: 1.0 - ratio, hessian: ratio }
    }
}

impl Objective for Gamma {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        vec![ln(scores.mean(|y, offset| y * exp(-offset)))]
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, *self))
    }

    fn link(&self) -> Link {
        Link::Log
    }

    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_numbers(data, name, &format!("loss='gamma' needs {name} > 0"), |y| y > 0.0)
    }

    fn predicts_mean(&self) -> bool {
        true
    }
}
