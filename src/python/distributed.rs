//! Fitting on a cluster: bins that all workers share, one worker's part of the table, and the
//! all-reduce that connects it to the other workers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::arrays::Blocks;
use super::data::{Data, kinds};
use super::run;
use crate::{AllReduce, Binned, BoostParams, Grid, Progress};

/// For each feature, its distinct values if it is numeric and has at most `max_bins` of them.
type FewValues = Vec<Option<Vec<f64>>>;

#[pyfunction]
pub(super) fn few_values(py: Python, part: Data, max_bins: usize) -> PyResult<FewValues> {
    part.with_dataset(|data| {
        Ok(py.detach(|| Grid::few_values(data, max_bins, &Progress::default()))?)
    })
}

#[pyfunction]
pub(super) fn check_distributed(params: BoostParams) -> PyResult<()> {
    Ok(params.check_distributed()?)
}

#[pyfunction]
pub(super) fn bin_edges(
    py: Python,
    sample: Data,
    parts: Vec<FewValues>,
    max_bins: usize,
) -> PyResult<Vec<Vec<f64>>> {
    sample.with_dataset(|data| {
        run(py, Some(1), None, |progress| Grid::edges(data, &parts, max_bins, progress))
    })
}

#[pyclass(frozen, name = "Grid", module = "forestrs._native")]
pub(super) struct PyGrid(Grid);

#[pymethods]
impl PyGrid {
    #[new]
    fn new(n_levels: Vec<Option<u32>>, edges: Vec<Vec<f64>>) -> PyResult<Self> {
        Ok(Self(Grid::new(kinds(&n_levels), edges)?))
    }

    fn encode(&self, py: Python, blocks: Blocks) -> PyResult<Vec<Vec<u8>>> {
        let features = blocks.features()?;
        Ok(py.detach(|| self.0.encode(&features, &Progress::default()))?)
    }
}

#[pyclass(frozen, name = "WorkerTable", module = "forestrs._native")]
pub(super) struct PyWorkerTable {
    pub binned: Binned,
    rank: usize,
    n_workers: usize,
    all_reduce_sum: Py<PyAny>,
    /// Whether `all_reduce_sum` has failed. It is not called again after that.
    has_failed: AtomicBool,
}

#[pymethods]
impl PyWorkerTable {
    /// `parts` yields results of [`PyGrid::encode`]. An error in `all_reduce_sum` cannot be raised
    /// from here, so the caller must then make the fit's `watch` raise, and must discard any
    /// result.
    #[new]
    fn new(
        grid: &PyGrid,
        parts: &Bound<PyAny>,
        n_rows: usize,
        rank: usize,
        n_workers: usize,
        all_reduce_sum: Py<PyAny>,
    ) -> PyResult<Self> {
        let mut columns = grid.0.columns(n_rows)?;
        for part in parts.try_iter()? {
            let part: Vec<Bound<PyBytes>> = part?.extract()?;
            columns
                .iter_mut()
                .zip(part)
                .for_each(|(column, bytes)| column.extend_from_slice(bytes.as_bytes()));
        }
        Ok(Self {
            binned: grid.0.table(columns, n_rows)?,
            rank,
            n_workers,
            all_reduce_sum,
            has_failed: false.into(),
        })
    }
}

impl AllReduce for PyWorkerTable {
    fn rank(&self) -> usize {
        self.rank
    }

    fn n_workers(&self) -> usize {
        self.n_workers
    }

    fn sum(&self, numbers: &mut [i64]) {
        let mut call = |py: Python| -> PyResult<()> {
            let sums = self.all_reduce_sum.bind(py).call1((PyArray1::from_slice(py, numbers),))?;
            let sums: PyReadonlyArray1<i64> = sums.extract()?;
            numbers.iter_mut().zip(sums.as_slice()?).for_each(|(number, sum)| *number = *sum);
            Ok(())
        };
        if !self.has_failed.load(Relaxed) && !matches!(Python::try_attach(&mut call), Some(Ok(())))
        {
            self.has_failed.store(true, Relaxed);
        }
    }
}
