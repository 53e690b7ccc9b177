//! `forestrs._native`: converts arguments, releases the GIL and calls. It holds no algorithm.

mod arrays;
mod boost;
mod data;
mod explain;
mod fit;
mod holdout;
mod model;
mod records;
mod share;

use pyo3::exceptions::{PyKeyboardInterrupt, PyMemoryError, PyOSError, PyValueError};
use pyo3::prelude::*;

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

/// Runs `job` on the pool, without the GIL. Meanwhile this thread lets Python handle signals and
/// tells `watch` how much is done; an exception from either cancels the job and is raised.
fn run<T: Send>(
    py: Python,
    n_jobs: Option<i64>,
    watch: Option<&Py<PyAny>>,
    job: impl FnOnce(&Progress) -> Result<T> + Send,
) -> PyResult<T> {
    let mut raised = Ok(());
    // Python changes the environment under the GIL, so it is read under the GIL too.
    let n_threads = thread_count(n_jobs);
    let result = py.detach(|| {
        run_watched(n_threads, job, |progress| {
            if raised.is_ok() {
                // A daemon thread cannot attach while the interpreter exits, and then waits for the end.
                raised = Python::try_attach(|py| {
                    py.check_signals()?;
                    watch.map_or(Ok(()), |watch| watch.call1(py, (progress.done(),)).map(drop))
                })
                .unwrap_or_else(|| Err(Error::Cancelled.into()));
            }
            if raised.is_err() {
                progress.cancel();
            }
        })
    });
    raised?;
    Ok(result?)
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

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        boost::{fit_booster, has_wild_values, pilot_boosters},
        count_threads,
        data::PySorted,
        explain::{PyExplainer, predict_quantiles, shuffle_out_of_bag, squares},
        fit::{PyBootstrap, fit_forest, fit_pruned_tree, fit_tree, pilot_forest},
        force_instruction_set,
        holdout::{PyGroups, find_groups},
        instruction_sets,
        model::PyModel,
        share::{PyGrid, PyShare, bin_edges, few_values},
    };

    #[pymodule_export]
    const MAX_ROWS: usize = crate::MAX_ROWS;
    #[pymodule_export]
    const MAX_COLUMNS: usize = crate::MAX_COLUMNS;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
