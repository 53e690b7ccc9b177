//! The groups of rows that hold-outs keep together.

use numpy::{IntoPyArray, PyArray1, PyArrayMethods};
use pyo3::prelude::*;

use super::data::{Data, Indices};
use super::run;
use crate::{Grouping, Groups, HoldOut};

/// The excluded rows, and the scored ones.
pub(super) type GivenHoldOut<'py> = (Indices<'py>, Indices<'py>);
type FoundHoldOut<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<u32>>);

pub(super) fn read_hold_out((excluded, scored): &GivenHoldOut) -> PyResult<HoldOut> {
    Ok(HoldOut { excluded: excluded.to_vec()?, scored: scored.to_vec()? })
}

fn arrays(py: Python, folds: Vec<HoldOut>) -> Vec<FoundHoldOut> {
    folds.into_iter().map(|f| (f.excluded.into_pyarray(py), f.scored.into_pyarray(py))).collect()
}

#[pyclass(frozen, name = "Groups", module = "forestrs._native")]
pub(super) struct PyGroups(pub Groups);

#[pymethods]
impl PyGroups {
    #[getter]
    fn grouping(&self) -> &'static str {
        match self.0.grouping {
            Grouping::Given => "given",
            Grouping::Twins(_) => "twins",
            Grouping::Runs => "runs",
        }
    }

    fn folds<'py>(&self, py: Python<'py>, n_rows: usize, n_folds: usize) -> Vec<FoundHoldOut<'py>> {
        arrays(py, self.0.folds(n_rows, n_folds))
    }

    fn dealt<'py>(&self, py: Python<'py>, n_folds: usize) -> Vec<FoundHoldOut<'py>> {
        arrays(py, self.0.dealt(n_folds))
    }
}

/// The `given` labels with the number of groups, or else the groups that the data shows, if any.
#[pyfunction]
pub(super) fn find_groups(
    py: Python,
    data: Data,
    given: Option<(Indices, usize)>,
    times: Vec<usize>,
    seed: u64,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<Option<PyGroups>> {
    let features = data.blocks.features()?;
    let data = data.dataset(&features)?;
    let given = given.as_ref().map(|(labels, n)| labels.as_slice().map(|l| (l, *n))).transpose()?;
    let groups = run(py, n_jobs, Some(&watch), |progress| {
        let given = given.map(|(labels, n_groups)| Groups::given(&data, labels, n_groups, seed));
        match given.transpose()?.flatten() {
            None => Groups::find(&data, &times, seed, progress),
            given => Ok(given),
        }
    })?;
    Ok(groups.map(PyGroups))
}
