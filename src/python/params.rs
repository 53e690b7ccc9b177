//! Reading the parameters that need conversion, such as those that Python gives as text. The
//! structs of parameters derive `FromPyObject`, and read a dictionary whose keys are the names of
//! their fields.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::objective::{self, Objective};
use crate::{Criterion, Error, Pick, PruneOn, Thresholds, Voting};

macro_rules! read_by_name {
    ($enum:ident { $($($name:literal)|+ => $variant:ident,)+ }) => {
        impl FromPyObject<'_, '_> for $enum {
            type Error = PyErr;

            fn extract(name: Borrowed<PyAny>) -> PyResult<Self> {
                match name.extract()? {
                    $($($name)|+ => Ok($enum::$variant),)+
                    other => Err(Error::Invalid(format!("unknown {} {other:?}", stringify!($enum))).into()),
                }
            }
        }
    };
}

read_by_name!(Criterion {
    "squared_error" | "friedman_mse" => SquaredError,
    "poisson" => Poisson,
    "absolute_error" => AbsoluteError,
    "gini" => Gini,
    "entropy" | "log_loss" => Entropy,
    "misclassification" => Misclassification,
});
read_by_name!(PruneOn { "impurity" => Impurity, "error" => Error, });
read_by_name!(Pick { "min" => Minimum, "1se" => OneStandardError, });
read_by_name!(Voting { "soft" => Soft, "hard" => Hard, });

/// Reads `"random"`, a maximum number of buckets, or `None` for all thresholds.
impl FromPyObject<'_, '_> for Thresholds {
    type Error = PyErr;

    fn extract(given: Borrowed<PyAny>) -> PyResult<Self> {
        if given.extract::<&str>().is_ok_and(|name| name == "random") {
            return Ok(Self::Random);
        }
        Ok(given.extract::<Option<usize>>()?.map_or(Self::All, Self::Bucketed))
    }
}

/// Reads a pair of a loss's name and its parameter. See [`objective::Constructor`].
pub(crate) fn read_objective(given: &Bound<PyAny>) -> PyResult<Option<Arc<dyn Objective>>> {
    let (name, quantile): (String, f64) = given.extract()?;
    Ok(Some(objective::by_name(&name, quantile)?))
}

/// Reads `monotonic_cst`. A number that is not an `i8` becomes `i8::MAX`, which the learners refuse
/// with a message that names the feature.
pub(crate) fn read_directions(given: &Bound<PyAny>) -> PyResult<Vec<i8>> {
    let direction =
        |number: f64| if f64::from(number as i8) == number { number as i8 } else { i8::MAX };
    Ok(given.extract::<Vec<f64>>()?.into_iter().map(direction).collect())
}
