//! Checking `monotonic_cst`, for every learner. The messages begin as scikit-learn's do.

use crate::Result;
use crate::data::{Dataset, Kind};
use crate::error::ensure;
use crate::model::Output;

/// Validates the monotonic constraints. Returns each feature's direction, or an empty slice if no
/// constraint applies.
pub(super) fn checked<'a>(directions: &'a [i8], data: &Dataset) -> Result<&'a [i8]> {
    let (n_features, output) = (data.kinds.len(), Output::of(data.target));
    ensure!(
        [0, n_features].contains(&directions.len()),
        "monotonic_cst has shape {} but the input data X has {n_features} features.",
        directions.len()
    );
    for (feature, direction) in
        directions.iter().enumerate().filter(|(_, direction)| **direction != 0)
    {
        ensure!(
            [-1, 1].contains(direction),
            "monotonic_cst must be None or an array-like of -1, 0 or 1, but has another value for {}",
            data.describe_feature(feature)
        );
        ensure!(
            data.kinds[feature] == Kind::Numeric,
            "Categorical features cannot have monotonic constraints: {} of monotonic_cst is a category without an order",
            data.describe_feature(feature)
        );
    }
    if directions.iter().all(|direction| *direction == 0) || output == Output::Classes(1) {
        return Ok(&[]);
    }
    ensure!(output.n_targets() == 1, "monotonic_cst has no meaning for several targets");
    ensure!(
        output.is_scalar(),
        "Monotonicity constraints are not supported with multiclass classification: \
        monotonic_cst needs two classes"
    );
    Ok(directions)
}
