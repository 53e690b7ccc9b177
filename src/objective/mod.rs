//! The losses that boosting minimises.
//!
//! To add one, implement [`Objective`] in a file of this folder, and give it a name in
//! [`REGRESSION_LOSSES`] or [`CLASSIFICATION_LOSSES`]. Python then accepts that name.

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

/// A loss for boosting. It sees all rows at once, with their groups, so one row's gradient may depend
/// on the others. Only [`Self::initial_scores`] and [`Self::gradients`] are required.
pub trait Objective: Debug + Send + Sync {
    /// For each output, the constant that is best to add to `scores`, which hold any offsets.
    fn initial_scores(&self, scores: &Scores) -> Vec<f64>;

    /// Writes each row's gradient and hessian with one of the methods of `out`, and returns the mean
    /// loss that the method gives.
    fn gradients(&self, scores: &Scores, out: &mut Gradients) -> Result<f64>;

    /// How raw scores become predictions.
    fn link(&self) -> Link {
        Link::Identity
    }

    /// How many raw scores a row has. A round adds one tree for each.
    fn n_outputs(&self, _target: Target) -> usize {
        1
    }

    /// Refuses a target on which the loss is not defined. A message calls the target `name`.
    fn check(&self, data: &Dataset, name: &str) -> Result<()> {
        check_numbers(data, name, "", |_| true)
    }

    /// Present if a leaf's best value comes from its residuals, and not from a Newton step.
    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        None
    }

    /// A parameter that the loss estimates from the training rows before each round, such as Huber's
    /// delta. It is kept in [`Scores::residual_scale`].
    fn residual_scale(&self, _scores: &Scores) -> f64 {
        0.0
    }

    /// About the size of a gradient and of a hessian. Give them if they follow the target's unit, so
    /// that targets of any size fit the `f32` in which gradients are kept.
    fn units(&self, _scores: &Scores) -> Units {
        Units { gradient: 1.0, hessian: 1.0 }
    }

    /// The least hessian of an ordinary row of weight one. A leaf with a small share of it is noise.
    fn min_row_hessian(&self, _scores: &Scores) -> f64 {
        1.0
    }

    /// A typical row's weighted hessian, which is the default L2 penalty. `None` means a typical weight.
    fn typical_hessian(&self, _data: &Dataset) -> Option<f64> {
        None
    }

    /// Whether the model predicts the mean of the target, which outliers can pull far.
    fn predicts_mean(&self) -> bool {
        false
    }
}

/// The leaf values of a loss for which a Newton step is not the best value.
pub trait LeafRefit: Sync {
    /// The best value for a leaf whose rows have these residuals, which it may reorder.
    fn leaf_value(&self, residuals: &mut [Weighted], scores: &Scores) -> f64;

    /// The factor that raises the gradients of rows which are all above the prediction, or all below
    /// it, to the usual spread of gradients. Splits of such rows can then compete with other splits.
    fn one_sided_factor(&self, _are_above: bool) -> f64 {
        1.0
    }
}

/// Makes an objective, given the quantile that the Huber and quantile losses take.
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
    let found = REGRESSION_LOSSES.iter().chain(CLASSIFICATION_LOSSES).find(|(own, _)| *own == name);
    found
        .map(|(_, make)| make(quantile))
        .ok_or_else(|| Error::Invalid(format!("unknown loss {name:?}")))
}

/// Refuses classes, and any target of positive weight that is not valid. `rule` says what is.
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
