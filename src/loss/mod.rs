//! The losses of boosting: each one's value, gradient and hessian, its best constant and its leaves.

mod block;
mod scores;

pub(crate) use self::block::{Extent, GradientPair};
pub(crate) use self::scores::{Gradients, Scores};
use crate::Result;
use crate::data::{Dataset, Target};
use crate::error::ensure;
use crate::math::{exp, ln, rough_exp, rough_ln_1p};
use crate::model::Link;
use crate::quantile::quantile;

/// What boosting minimises. Curves report its weighted mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// The squared residual.
    SquaredError,
    /// The absolute residual.
    AbsoluteError,
    /// Half the square of small residuals, and linear beyond this quantile of their sizes.
    Huber(f64),
    /// The pinball loss of this quantile.
    Quantile(f64),
    /// The Poisson deviance of counts or rates, with a log link.
    Poisson,
    /// The gamma deviance of positive amounts, with a log link.
    Gamma,
    /// The negative log-likelihood of classes.
    LogLoss,
}

/// A row's loss, and its gradient and hessian with respect to its raw score. Throughout this crate a
/// gradient has the downhill sign, so that it is the residual under squared error.
struct Terms {
    loss: f64,
    gradient: f64,
    hessian: f64,
}

impl Loss {
    pub(crate) fn check(self, data: &Dataset, name: &str) -> Result<()> {
        let Target::Numbers(values) = data.target else {
            ensure!(self == Self::LogLoss, "loss {self:?} needs a numeric target");
            return Ok(());
        };
        ensure!(self != Self::LogLoss, "log loss needs classes");
        if let Self::Huber(share) | Self::Quantile(share) = self {
            ensure!(share > 0.0 && share < 1.0, "the quantile must be between 0 and 1");
        }
        for (row, &y) in values.iter().enumerate().filter(|(row, _)| data.weight(*row) > 0.0) {
            ensure!(
                self != Self::Poisson || y >= 0.0,
                "{name} is {y} in row {row}; loss='poisson' needs {name} >= 0"
            );
            ensure!(
                self != Self::Gamma || y > 0.0,
                "{name} is {y} in row {row}; loss='gamma' needs {name} > 0"
            );
        }
        Ok(())
    }

    pub(crate) fn link(self) -> Link {
        match self {
            Self::Poisson | Self::Gamma => Link::Log,
            Self::LogLoss => Link::Logit,
            _ => Link::Identity,
        }
    }

    /// The one exponential that [`Self::terms`] needs, if any.
    #[inline(always)]
    fn exponential(self, score: f64) -> f64 {
        match self {
            // A deviance is a difference of large terms.
            Self::Poisson => exp(score),
            Self::Gamma => exp(-score),
            Self::LogLoss => rough_exp(-score.abs()),
            _ => 0.0,
        }
    }

    /// For one raw score. `huber_delta` is where Huber's loss turns linear.
    #[inline(always)]
    fn terms(self, y: f64, score: f64, exponential: f64, huber_delta: f64) -> Terms {
        let residual = y - score;
        let (loss, gradient, hessian) = match self {
            Self::SquaredError => (residual * residual, residual, 1.0),
            Self::AbsoluteError => (residual.abs(), sign(residual, 1.0, -1.0), 1.0),
            Self::Huber(_) => {
                let clipped = residual.max(-huber_delta).min(huber_delta);
                (clipped * (residual - clipped / 2.0), clipped, 1.0)
            }
            Self::Quantile(share) => {
                let gradient = sign(residual, share, share - 1.0);
                (gradient * residual, gradient, 1.0)
            }
            Self::Poisson => {
                let mean = exponential;
                (2.0 * (y * (ln(y) - score) - y + mean), y - mean, mean)
            }
            Self::Gamma => {
                let ratio = y * exponential;
                (2.0 * (ratio - ln(ratio) - 1.0), ratio - 1.0, ratio)
            }
            Self::LogLoss => {
                // In terms of the margin, so that a confident row keeps its precision.
                let side = 2.0 * y - 1.0;
                let (margin, odds) = (side * score, exponential);
                let likelier = 1.0 / (1.0 + odds);
                let (wrong, deficit) =
                    if margin > 0.0 { (odds * likelier, 0.0) } else { (likelier, margin) };
                (rough_ln_1p(odds) - deficit, side * wrong, odds * likelier * likelier)
            }
        };
        Terms { loss, gradient, hessian }
    }

    /// Whether a leaf's best step is an order statistic of its residuals, and not Newton's.
    pub(crate) fn needs_residuals(self) -> bool {
        matches!(self, Self::AbsoluteError | Self::Huber(_) | Self::Quantile(_))
    }

    /// What raises the gradient on this side of a quantile to the gradients' usual spread, so that
    /// splits of rows on its wide side can compete with others.
    pub(crate) fn one_sided_factor(self, side: f64) -> f64 {
        let Self::Quantile(share) = self else { return 1.0 };
        ((share * (1.0 - share)).sqrt() / if side > 0.0 { share } else { 1.0 - share }).max(1.0)
    }

    /// That step, from residuals and weights.
    pub(crate) fn step_for(self, residuals: &mut [(f64, f64)], huber_delta: f64) -> f64 {
        let middle =
            quantile(residuals, if let Self::Quantile(share) = self { share } else { 0.5 });
        if !matches!(self, Self::Huber(_)) {
            return middle;
        }
        // One step from the median, as in Friedman (2001).
        let gradients = residuals
            .iter()
            .map(|(r, weight)| weight * (r - middle).clamp(-huber_delta, huber_delta));
        middle + gradients.sum::<f64>() / residuals.iter().map(|item| item.1).sum::<f64>()
    }
}

#[inline(always)]
fn sign(residual: f64, above: f64, below: f64) -> f64 {
    (if residual > 0.0 { above } else { 0.0 }) + (if residual < 0.0 { below } else { 0.0 })
}
