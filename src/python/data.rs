//! Reading a [`Dataset`] from the dictionary in which Python passes the training data.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::arrays::Blocks;
use super::distributed::PyWorkerTable;
use super::run;
use crate::{Dataset, Kind, Sorted, Target};

pub(super) type Indices<'py> = PyReadonlyArray1<'py, u32>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct Data<'py> {
    blocks: Blocks<'py>,
    /// Each feature's number of levels, or `None` if it is numeric.
    n_levels: Vec<Option<u32>>,
    y: PyTarget<'py>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    feature_names: Vec<String>,
    date_features: Vec<usize>,
    offset: Option<PyReadonlyArray1<'py, f64>>,
    /// Each row's group, and the number of groups.
    groups: Option<(Indices<'py>, usize)>,
    /// A larger table that is already sorted, and the indices of these rows in it.
    sorted: Option<(Py<PySorted>, Indices<'py>)>,
    /// On a cluster, this worker's binned rows and its connection to the other workers.
    worker_table: Option<Py<PyWorkerTable>>,
}

#[pyclass(frozen, name = "Sorted", module = "forestrs._native")]
pub(super) struct PySorted(Sorted);

#[pymethods]
impl PySorted {
    #[new]
    fn new(py: Python, data: Data, n_jobs: Option<i64>) -> PyResult<Self> {
        data.with_dataset(|data| run(py, n_jobs, None, |progress| Sorted::new(data, progress)))
            .map(Self)
    }
}

/// The target. `Classes` also has the number of classes, and `Vectors` the number of targets.
#[derive(FromPyObject)]
enum PyTarget<'py> {
    Numbers(PyReadonlyArray1<'py, f64>),
    Classes(PyReadonlyArray1<'py, u32>, usize),
    Vectors(PyReadonlyArray2<'py, f64>, usize),
}

impl Data<'_> {
    /// Calls `job` with the dataset. A dataset borrows its features, so it cannot be returned.
    pub fn with_dataset<T>(&self, job: impl FnOnce(&Dataset) -> PyResult<T>) -> PyResult<T> {
        let features = &self.blocks.features()?;
        let target = match &self.y {
            PyTarget::Numbers(values) => Target::Numbers(values.as_slice()?),
            PyTarget::Classes(labels, n_classes) => {
                Target::Classes { labels: labels.as_slice()?, n_classes: *n_classes }
            }
            PyTarget::Vectors(values, n_targets) => {
                let width = values.as_array().ncols();
                let values = values.as_array().to_slice().unwrap_or_default();
                Target::Vectors { values, width, n_targets: *n_targets }
            }
        };
        let mut data = Dataset::new(features, target)?.with_kinds(kinds(&self.n_levels))?;
        data = data
            .with_feature_names(&self.feature_names)
            .with_date_features(self.date_features.clone());
        if let Some(offset) = &self.offset {
            data = data.with_offset(offset.as_slice()?)?;
        }
        if let Some((labels, n_groups)) = &self.groups {
            data = data.with_groups(labels.as_slice()?, *n_groups)?;
        }
        if let Some(weights) = &self.weights {
            data = data.with_weights(weights.as_slice()?)?;
        }
        if let Some((sorted, rows)) = &self.sorted {
            data = data.with_sorted(&sorted.get().0, rows.as_slice()?)?;
        }
        if let Some(worker_table) = &self.worker_table {
            data = data.shared_with(worker_table.get(), &worker_table.get().binned)?;
        }
        job(&data)
    }
}

pub(super) fn kinds(n_levels: &[Option<u32>]) -> Vec<Kind> {
    n_levels
        .iter()
        .map(|n| n.map_or(Kind::Numeric, |n_levels| Kind::Categorical { n_levels }))
        .collect()
}
