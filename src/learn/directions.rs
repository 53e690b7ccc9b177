//! Checking `monotonic_cst`, for every learner.

use crate::Result;
use crate::data::{Dataset, Kind};
use crate::error::ensure;
use crate::model::Output;

/// Each feature's direction, or none at all if no feature has one.
pub(super) fn checked<'a>(directions: &'a [i8], data: &Dataset) -> Result<&'a [i8]> {
    let (n_features, output) = (data.kinds.len(), Output::of(data.target));
    ensure!(
        [0, n_features].contains(&directions.len()),
        "monotonic_cst needs a value for each of {n_features} features"
    );
    if directions.iter().all(|direction| *direction == 0) || output == Output::Classes(1) {
        return Ok(&[]);
    }
    ensure!(output.n_targets() == 1, "monotonic_cst has no meaning for several targets");
    ensure!(
        output.is_scalar(),
        "Monotonicity constraints are not supported with multiclass classification: \
        monotonic_cst needs two classes"
    );
    for (feature, direction) in directions.iter().enumerate().filter(|(_, d)| **d != 0) {
        ensure!([-1, 1].contains(direction), "monotonic_cst must hold only -1, 0 and 1");
        ensure!(
            data.kinds[feature] == Kind::Numeric,
            "monotonic_cst cannot hold for feature {feature}, a category"
        );
    }
    Ok(directions)
}
