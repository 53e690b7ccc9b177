//! The losses that boosting minimises.
//!
//! A *raw score* is a model's output before its [`Link`] is applied: the sum of the initial score,
//! any offset and the trees' leaf values.
//!
//! To add a loss:
//!
//! 1. Implement [`Objective`] in a new file of this folder. If a row's loss depends on that row
//!    alone, also implement [`RowLoss`] and pass it to [`Gradients::write_by_row`]. `gamma.rs` is a
//!    short example.
//! 2. Give it a name in [`REGRESSION_LOSSES`] or [`CLASSIFICATION_LOSSES`]. Python then accepts
//!    that name, and `tests.rs` checks its gradients against finite differences.
//! 3. If it has a parameter, take it through its [`Constructor`]. In Python, declare the parameter
//!    on the estimator in `boosting/__init__.py`, and return it from `_objective`.
//!
//! Saved models record only the link, so a new loss needs no change to prediction or to files.

mod gamma;
mod gradients;
mod huber;
mod log_loss;
mod poisson;
mod quantile;
mod scores;
mod squared_error;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::sync::Arc;

pub use self::gamma::Gamma;
pub(crate) use self::gradients::{GradientBounds, GradientPair};
pub use self::gradients::{Gradients, RowLoss, Terms, Units};
pub use self::huber::Huber;
pub use self::log_loss::LogLoss;
pub use self::poisson::Poisson;
pub use self::quantile::{AbsoluteError, Quantile};
pub use self::scores::Scores;
pub use self::squared_error::SquaredError;
use crate::error::ensure;
pub use crate::model::Link;
pub use crate::quantile::Weighted;
use crate::{Dataset, Error, Result, Target};

/// A loss for boosting. It sees all rows at once, with their groups, so one row's gradient may
/// depend on the others. Only [`Self::initial_scores`] and [`Self::gradients`] are required.
///
/// Gradients are those of the loss with respect to the raw score, so a leaf's Newton step is
/// −gradient / hessian. They may differ from the reported loss by a constant factor: squared error
/// and the deviances use the derivatives of half the loss.
pub trait Objective: Debug + Send + Sync {
    /// For each output, the constant raw score that minimises the loss when it is added to
    /// `scores`. At this point `scores` holds the dataset's offsets, or zeros.
    fn initial_scores(&self, scores: &Scores) -> Vec<f64>;

    /// Writes each row's gradient and hessian with [`Gradients::write_by_row`] or
    /// [`Gradients::write_arrays`], and returns the mean loss that either of them returns.
    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64>;

    /// How raw scores become predictions.
    fn link(&self) -> Link {
        Link::Identity
    }

    /// How many raw scores a row has. A round adds one tree for each.
    fn n_outputs(&self, _target: Target) -> usize {
        1
    }

    /// Returns an error if the loss is not defined on the target. `name` is what the message calls
    /// the target, such as `y` or `y_val`. The default accepts any single numeric target.
    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_numbers(data, name, "", |_| true)
    }

    /// The rule that computes a leaf's value from its residuals. `None` uses the Newton step.
    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        None
    }

    /// A parameter that the loss estimates from the training rows before each round, such as
    /// Huber's delta. It is kept in [`Scores::residual_scale`]. On a cluster, each worker
    /// estimates it from its own rows.
    fn residual_scale(&self, _scores: &Scores) -> f64 {
        0.0
    }

    /// The typical magnitudes of a gradient and of a hessian. Override this if they scale with the
    /// target, so that targets of any magnitude fit the `f32` in which gradients are stored.
    fn units(&self, _scores: &Scores) -> Units {
        Units { gradient: 1.0, hessian: 1.0 }
    }

    /// The smallest hessian that a well-fitted row of weight one should have. Under a log or logit
    /// link, a leaf must hold a small share of this hessian, or its value would be noise. Override
    /// this if the hessian scales with the target.
    fn min_row_hessian(&self, _scores: &Scores) -> f64 {
        1.0
    }

    /// A typical row's weighted hessian, which the automatic model uses as its L2 regularization.
    /// `None` uses a typical row's weight, which is right if hessians are about one.
    fn typical_hessian(&self, _data: &Dataset) -> Option<f64> {
        None
    }

    /// Whether the model predicts the mean of the target. The mean is sensitive to outliers, so the
    /// automatic model then looks for them, and compares held-out losses robustly.
    fn predicts_mean(&self) -> bool {
        false
    }
}

/// The leaf values of a loss for which a Newton step is not the best value.
pub trait LeafRefit: Sync {
    /// The best value for a leaf whose rows have these residuals, which it may reorder.
    fn leaf_value(&self, residuals: &mut [Weighted], scores: &Scores) -> f64;

    /// The factor that raises the gradients of rows which are all above the prediction, or all
    /// below it, to the usual spread of gradients. Splits of such rows can then compete with other
    /// splits.
    fn one_sided_factor(&self, _are_above: bool) -> f64 {
        1.0
    }
}

/// Makes an objective from its one parameter. That is the quantile for the Huber and quantile
/// losses, and the other losses ignore it.
pub type Constructor = fn(f64) -> Arc<dyn Objective>;

/// The losses for a numeric target, by the names that Python uses.
pub const REGRESSION_LOSSES: &[(&str, Constructor)] = &[
    ("squared_error", |_| Arc::new(SquaredError)),
    ("absolute_error", |_| Arc::new(AbsoluteError)),
    ("huber", |quantile| Arc::new(Huber(quantile))),
    ("quantile", |quantile| Arc::new(Quantile(quantile))),
    ("poisson", |_| Arc::new(Poisson)),
    ("gamma", |_| Arc::new(Gamma)),
];

/// The losses for classes, by the names that Python uses.
pub const CLASSIFICATION_LOSSES: &[(&str, Constructor)] = &[("log_loss", |_| Arc::new(LogLoss))];

/// The loss with this name. Only the Huber and quantile losses read `quantile`.
pub fn by_name(name: &str, quantile: f64) -> Result<Arc<dyn Objective>> {
    let mut losses = REGRESSION_LOSSES.iter().chain(CLASSIFICATION_LOSSES);
    let Some((_, construct)) = losses.find(|(loss_name, _)| *loss_name == name) else {
        return Err(Error::Invalid(format!("unknown loss {name:?}")));
    };
    Ok(construct(quantile))
}

/// Returns an error unless the target is numeric and `is_valid` on every row of positive weight.
/// `rule` tells the user which values are valid.
fn check_numbers(
    data: &Dataset,
    name: &str,
    rule: &str,
    is_valid: impl Fn(f64) -> bool,
) -> Result<()> {
    let Target::Numbers(values) = data.target else {
        return Err(Error::Invalid(format!("this loss needs {name} to be one numeric target")));
    };
    for (row, &y) in values.iter().enumerate() {
        ensure!(is_valid(y) || data.weight(row) == 0.0, "{name} is {y} in row {row}; {rule}");
    }
    Ok(())
}

fn check_quantile(quantile: f64, data: &Dataset, name: &str) -> Result<()> {
    ensure!(quantile > 0.0 && quantile < 1.0, "the quantile must be between 0 and 1");
    check_numbers(data, name, "", |_| true)
}
