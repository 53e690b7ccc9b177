//! SHAP values, quantiles and out-of-bag importance.

use numpy::{IntoPyArray, PyArray2, PyArray3, PyReadonlyArray1};
use pyo3::prelude::*;

use super::arrays::Blocks;
use super::data::Data;
use super::fit::PyBootstrap;
use super::model::PyModel;
use super::run;
use crate::{Explainer, Progress};

type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[pyclass(frozen, name = "Explainer", module = "forestrs._native")]
pub(super) struct PyExplainer(Explainer);

#[pymethods]
impl PyExplainer {
    #[new]
    fn new(py: Python, model: &PyModel, n_jobs: Option<i64>) -> PyResult<Self> {
        run(py, n_jobs, None, |_| Explainer::new(&model.0)).map(Self)
    }

    fn expected(&self) -> Vec<f64> {
        self.0.expected().to_vec()
    }

    fn shap_values<'py>(
        &self,
        py: Python<'py>,
        blocks: Blocks,
        n_jobs: Option<i64>,
        watch: Py<PyAny>,
    ) -> PyResult<Bound<'py, PyArray3<f64>>> {
        let features = blocks.features()?;
        let job = |progress: &Progress| self.0.shap_values(&features, progress);
        // One row is not worth waking the thread pool for.
        let values = match features.n_rows() {
            1 => py.detach(|| job(&Progress::default()))?,
            _ => run(py, n_jobs, Some(&watch), job)?,
        };
        Ok(values.into_pyarray(py))
    }
}

#[pyfunction]
pub(super) fn squares(
    py: Python,
    model: &PyModel,
    n_jobs: Option<i64>,
) -> PyResult<(f64, PyModel)> {
    let (centre, squares) = run(py, n_jobs, None, |_| model.0.squares())?;
    Ok((centre, PyModel(squares)))
}

#[pyfunction]
pub(super) fn predict_quantiles<'py>(
    py: Python<'py>,
    model: &PyModel,
    blocks: Blocks,
    shares: Vec<f64>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<Matrix<'py>> {
    let features = blocks.features()?;
    let job = |progress: &Progress| model.0.predict_quantiles(&features, &shares, progress);
    Ok(run(py, n_jobs, Some(&watch), job)?.into_pyarray(py))
}

/// A forest's bootstrap, and the rows that it draws from.
#[derive(FromPyObject)]
pub(super) struct Draws<'py> {
    bootstrap: Py<PyBootstrap>,
    rows: PyReadonlyArray1<'py, u32>,
}

#[pyfunction]
pub(super) fn shuffle_out_of_bag<'py>(
    model: &PyModel,
    data: Data,
    draws: Draws<'py>,
    n_repeats: usize,
    seed: u64,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<Matrix<'py>> {
    let py = draws.rows.py();
    let bootstrap = draws.bootstrap.get();
    let rows = draws.rows.as_slice()?;
    let out_of_bag_rows = |index| {
        let mut copies = Vec::new();
        bootstrap.0.draw(index, &mut copies);
        rows.iter().zip(copies).filter(|(_, copies)| *copies == 0).map(|(&row, _)| row).collect()
    };
    let loss_increases = data.with_dataset(|data| {
        run(py, n_jobs, Some(&watch), |progress| {
            model.0.shuffle_out_of_bag(data, out_of_bag_rows, n_repeats, seed, progress)
        })
    })?;
    Ok(loss_increases.into_pyarray(py))
}
