//! The Python module `forestrs._native`. Its functions convert their arguments, release the GIL and
//! call the rest of the crate. They hold no algorithms.

mod arrays;
mod data;
mod distributed;
mod explain;
mod fit;
mod folds;
mod levels;
mod model;
mod params;
mod records;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

pub(crate) use self::params::{read_directions, read_objective};
use crate::objective::{CLASSIFICATION_LOSSES, Constructor, REGRESSION_LOSSES};
use crate::{Error, InstructionSet, Progress, Result, run_watched, thread_count};

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(_) | Error::Format(_) => PyValueError::new_err(error.to_string()),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
            Error::Memory(_) => PyMemoryError::new_err(error.to_string()),
            Error::Threads(_) => PyOSError::new_err(error.to_string()),
        }
    }
}

/// Runs `job` on the thread pool, without the GIL. Meanwhile this thread lets Python handle
/// signals, and calls `watch(done, total)` with the progress. An exception from a signal handler or
/// from `watch` cancels the job and is raised.
fn run<T: Send>(
    py: Python,
    n_jobs: Option<i64>,
    watch: Option<&Py<PyAny>>,
    job: impl FnOnce(&Progress) -> Result<T> + Send,
) -> PyResult<T> {
    let mut raised = Ok(());
    // Python changes the environment under the GIL, so it is read under the GIL too.
    let n_threads = thread_count(n_jobs);
    let report = |py: Python, done: usize, total: usize| {
        watch.map_or(Ok(()), |watch| watch.call1(py, (done, total)).map(drop))
    };
    let job = |progress: &Progress| Ok((job(progress)?, progress.total()));
    let result = py.detach(|| {
        run_watched(n_threads, job, |progress| {
            if raised.is_ok() {
                // Attaching fails if the interpreter is exiting, which a daemon thread can outlive.
                // The job is then cancelled.
                raised = Python::try_attach(|py| {
                    py.check_signals()?;
                    report(py, progress.done(), progress.total())
                })
                .unwrap_or_else(|| Err(Error::Cancelled.into()));
            }
            if raised.is_err() {
                progress.cancel();
            }
        })
    });
    raised?;
    let (result, total) = result?;
    report(py, total, total)?;
    Ok(result)
}

/// The names of the losses for classes, or for numbers.
#[pyfunction]
fn loss_names(for_classes: bool) -> Vec<&'static str> {
    let losses: &[(_, Constructor)] =
        if for_classes { CLASSIFICATION_LOSSES } else { REGRESSION_LOSSES };
    losses.iter().map(|(name, _)| *name).collect()
}

#[pyfunction]
fn count_threads(n_jobs: Option<i64>) -> usize {
    thread_count(n_jobs)
}

#[pyfunction]
fn instruction_sets() -> Vec<&'static str> {
    InstructionSet::available().map(InstructionSet::name).collect()
}

#[pyfunction]
fn force_instruction_set(name: &str) -> PyResult<()> {
    let found = InstructionSet::available().find(|set| set.name() == name);
    let offered = || format!("FORESTRS_SIMD is {name:?}; this CPU has {:?}", instruction_sets());
    Ok(found.ok_or_else(|| Error::Invalid(offered()))?.force()?)
}

/// Calls `fit`, and returns the seconds that `n_threads` would have saved.
#[cfg(feature = "projection")]
#[pyfunction]
fn projected_saving(n_threads: usize, fit: &Bound<PyAny>) -> PyResult<f64> {
    let mut result = Ok(());
    let saved =
        crate::parallel::projection::seconds_saved(n_threads, || result = fit.call0().map(drop));
    result.map(|()| saved)
}

#[pymodule]
mod _native {
    #[cfg(feature = "projection")]
    #[pymodule_export]
    use super::projected_saving;
    #[pymodule_export]
    use super::{
        count_threads,
        data::PySorted,
        distributed::{PyGrid, PyWorkerTable, bin_edges, check_distributed, few_values},
        explain::{PyExplainer, predict_quantiles, shuffle_out_of_bag, squares},
        fit::{
            BoosterFit, OutOfBagFit, PrunedTreeFit, PyBootstrap, choose_forest_settings,
            fit_booster, fit_forest, fit_forest_part, fit_pruned_tree, fit_tree,
        },
        folds::Stratifier,
        force_instruction_set, instruction_sets,
        levels::{PyLevelIndex, find_placeholders, find_respelling},
        loss_names,
        model::PyModel,
    };
    #[pymodule_export]
    use crate::ForestSettings;

    #[pymodule_export]
    const MAX_BINS: usize = crate::MAX_BINS;
    #[pymodule_export]
    const MAX_TREES: usize = crate::MAX_TREES;
    /// The value of `max_leaf_nodes` that means no limit.
    #[pymodule_export]
    const UNLIMITED: usize = usize::MAX;

    #[pymodule_export]
    const MAX_ROWS: usize = crate::MAX_ROWS;
    #[pymodule_export]
    const MAX_COLUMNS: usize = crate::MAX_COLUMNS;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
