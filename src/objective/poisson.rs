//! The Poisson deviance.

use super::{Gradients, Link, Objective, RowLoss, Scores, Terms, Units, check_numbers};
use crate::math::{exp, ln};
use crate::quantile::at_rank;
use crate::{Dataset, Result};

/// The floor of the initial mean, so that its log is finite even if all counts are zero.
const MIN_MEAN: f64 = 1e-300;
/// The typical hessian is the mean count, but at most this quantile of the positive counts. One
/// group's counts may be a million times another's, and must not set a penalty that flattens the
/// rest.
const LOW_COUNT_QUANTILE: f64 = 0.05;

/// The Poisson deviance of counts or rates, with a log link. Its gradient and hessian are those of
/// half the deviance.
#[derive(Clone, Copy, Debug)]
pub struct Poisson;

impl RowLoss for Poisson {
    /// The deviance is a difference of large terms, so it needs the precise exponential.
    #[inline(always)]
    fn exponential(self, score: f64) -> f64 {
        exp(score)
    }

    #[inline(always)]
    fn terms(self, y: f64, score: f64, mean: f64) -> Terms {
        Terms { loss: 2.0 * (y * (ln(y) - score) - y + mean), gradient: mean - y, hessian: mean }
    }
}

impl Objective for Poisson {
    fn initial_scores(&self, scores: &Scores) -> Vec<f64> {
        vec![ln(scores.mean(|y, _| y).max(MIN_MEAN)) - ln(scores.mean(|_, offset| exp(offset)))]
    }

    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64> {
        Ok(out.write_by_row(scores, *self))
    }

    fn link(&self) -> Link {
        Link::Log
    }

    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_numbers(data, name, &format!("loss='poisson' needs {name} >= 0"), |y| y >= 0.0)
    }

    fn units(&self, scores: &Scores) -> Units {
        let mean = scores.mean(|y, _| y);
        Units { gradient: mean, hessian: mean }
    }

    fn min_row_hessian(&self, scores: &Scores) -> f64 {
        let counts = (0..scores.n_rows()).map(|row| scores.target(row));
        scores.communicator.min(counts.filter(|&count| count > 0.0).fold(f64::INFINITY, f64::min))
    }

    fn typical_hessian(&self, data: &Dataset) -> Option<f64> {
        let rows = data.positive_weight_rows();
        let weighted = rows
            .iter()
            .map(|&row| data.weight(row as usize) * data.target.component(row as usize, 0));
        let mut counts: Vec<_> = weighted.filter(|count| *count > 0.0).collect();
        let Some(last) = counts.len().checked_sub(1) else { return Some(0.0) };
        let mean: f64 = counts.iter().map(|count| count / rows.len() as f64).sum();
        Some(mean.min(at_rank(&mut counts, LOW_COUNT_QUANTILE * last as f64)))
    }

    fn predicts_mean(&self) -> bool {
        true
    }
}
