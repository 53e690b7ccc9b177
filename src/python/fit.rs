//! The learners, and what they return.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;

use super::data::{Data, Indices};
use super::model::PyModel;
use super::run;
use crate::learn::Bootstrap;
use crate::parallel::{cores, thread_count};
use crate::{
    BoostParams, BoosterSettings, CrossValidation, Dataset, Error, Fold, ForestParams,
    ForestSettings, MAX_ROWS, Pick, Progress, TreeParams, Validated,
};

#[pyfunction]
pub(super) fn fit_tree(
    py: Python,
    data: Data,
    params: TreeParams,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<PyModel> {
    data.with_dataset(|data| run(py, n_jobs, Some(&watch), |progress| params.fit(data, progress)))
        .map(PyModel)
}

#[derive(FromPyObject)]
pub(super) enum Folds<'py> {
    /// The number of folds, and the seed with which the fit makes them.
    Automatic(usize, u64),
    /// Each fold's training rows and test rows.
    Given(Vec<(Indices<'py>, Indices<'py>)>),
}

#[pyclass(frozen, get_all, module = "forestrs._native")]
pub(super) struct PrunedTreeFit {
    model: Py<PyModel>,
    alpha: f64,
    /// For each subtree: alpha, leaves, training loss, held-out loss and its standard error.
    table: Py<PyArray2<f64>>,
}

#[pyfunction]
pub(super) fn fit_pruned_tree(
    py: Python,
    data: Data,
    params: TreeParams,
    folds: Folds,
    pick: Pick,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<PrunedTreeFit> {
    let tree = data.with_dataset(|data| match folds {
        Folds::Automatic(n_folds, seed) => {
            let cv = CrossValidation { n_folds, pick, seed };
            run(py, n_jobs, Some(&watch), |progress| params.fit_cross_validated(data, cv, progress))
        }
        Folds::Given(pairs) => {
            let folds = pairs
                .iter()
                .map(|(train, test)| Ok(Fold { train: train.as_slice()?, test: test.as_slice()? }));
            let folds: Vec<_> = folds.collect::<PyResult<_>>()?;
            run(py, n_jobs, Some(&watch), |progress| {
                params.fit_pruned(data, &folds, pick, progress)
            })
        }
    })?;
    let rows = tree.table.iter().map(|Validated { subtree, loss, standard_error }| {
        [subtree.alpha, subtree.n_leaves as f64, subtree.loss, *loss, *standard_error]
    });
    Ok(PrunedTreeFit {
        table: Array2::from(rows.collect::<Vec<_>>()).into_pyarray(py).unbind(),
        alpha: tree.table[tree.chosen].subtree.alpha,
        model: Py::new(py, PyModel(tree.model))?,
    })
}

#[pyfunction]
pub(super) fn choose_forest_settings(
    py: Python,
    data: Data,
    params: ForestParams,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<ForestSettings> {
    data.with_dataset(|data| {
        let choose = |progress: &Progress| params.choose_settings(data, progress);
        // Waking the thread pool would add a third to the time of a tiny fit.
        if params.needs_pilot(data) {
            run(py, n_jobs, Some(&watch), choose)
        } else {
            Ok(choose(&Progress::default())?)
        }
    })
}

#[pyclass(frozen, get_all, module = "forestrs._native")]
pub(super) struct OutOfBagFit {
    predictions: Py<PyArray2<f64>>,
    curve: Py<PyArray1<f64>>,
    /// For one numeric target: a centre, and each row's predicted squared distance from it.
    squares: Option<(f64, Py<PyArray2<f64>>)>,
}

#[pyfunction]
pub(super) fn fit_forest(
    py: Python,
    data: Data,
    params: ForestParams,
    start: Option<&PyModel>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, Option<OutOfBagFit>)> {
    let start = start.map(|model| &model.0);
    let forest = data.with_dataset(|data| {
        run(py, n_jobs, Some(&watch), |progress| params.extend(start, data, progress))
    })?;
    let out_of_bag = forest.out_of_bag.map(|found| OutOfBagFit {
        predictions: found.predictions.into_pyarray(py).unbind(),
        curve: found.curve.into_pyarray(py).unbind(),
        squares: forest
            .squares
            .map(|(centre, squares)| (centre, squares.into_pyarray(py).unbind())),
    });
    Ok((PyModel(forest.model), out_of_bag))
}

/// Grows only the forest's trees from index `first` on.
#[pyfunction]
pub(super) fn fit_forest_part(
    py: Python,
    data: Data,
    params: ForestParams,
    first: usize,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<PyModel> {
    data.with_dataset(|data| {
        run(py, n_jobs, Some(&watch), |progress| params.fit_from(first, data, progress))
    })
    .map(PyModel)
}

/// Draws a fitted forest's bootstrap samples again, since they are not stored.
#[pyclass(frozen, name = "Bootstrap", module = "forestrs._native")]
pub(super) struct PyBootstrap(pub Bootstrap);

#[pymethods]
impl PyBootstrap {
    #[new]
    fn new(weights: PyReadonlyArray1<f64>, n_draws: usize, seed: u64) -> PyResult<Self> {
        let weights = weights.as_slice()?;
        if weights.is_empty() || n_draws > MAX_ROWS {
            return Err(Error::Invalid("no forest has such a bootstrap".into()).into());
        }
        Ok(Self(Bootstrap::new(weights.len(), Some(weights), n_draws, seed)))
    }

    /// How often the tree with this index drew each row.
    fn copies<'py>(&self, py: Python<'py>, index: usize) -> Bound<'py, PyArray1<u32>> {
        let mut copies = Vec::new();
        self.0.draw(index, &mut copies);
        copies.into_pyarray(py)
    }
}

/// A row of the table that Python shows as `boosters_`.
#[derive(Clone, IntoPyObject)]
struct BoosterRow {
    n_estimators: usize,
    learning_rate: f64,
    max_leaf_nodes: Option<usize>,
    min_samples_leaf: usize,
    l2_regularization: f64,
    depth_decay: f64,
    max_features: usize,
    splitter: &'static str,
}

impl From<BoosterSettings> for BoosterRow {
    fn from(settings: BoosterSettings) -> Self {
        let BoosterSettings {
            learning_rate,
            min_samples_leaf,
            l2_regularization,
            depth_decay,
            max_features,
            ..
        } = settings;
        Self {
            n_estimators: settings.n_rounds,
            learning_rate,
            max_leaf_nodes: Some(settings.max_leaf_nodes).filter(|&count| count < usize::MAX),
            min_samples_leaf,
            l2_regularization,
            depth_decay,
            max_features,
            splitter: if settings.random_thresholds { "random" } else { "best" },
        }
    }
}

#[pyclass(frozen, get_all, module = "forestrs._native")]
pub(super) struct BoosterFit {
    model: Py<PyModel>,
    train_loss: Vec<f64>,
    validation_loss: Vec<f64>,
    boosters: Vec<BoosterRow>,
}

#[pyfunction]
pub(super) fn fit_booster(
    py: Python,
    data: Data,
    validation: Option<Data>,
    params: BoostParams,
    start: Option<&PyModel>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<BoosterFit> {
    // A booster's threads wait for each other every few microseconds, so each needs a core.
    let n_jobs = Some(thread_count(n_jobs).min(cores()) as i64);
    let start = start.map(|model| &model.0);
    let boosted = data.with_dataset(|data| {
        let fit = |validation: Option<&Dataset>| {
            run(py, n_jobs, Some(&watch), |progress| {
                params.extend(start, data, validation, progress)
            })
        };
        validation.map_or_else(|| fit(None), |rows| rows.with_dataset(|rows| fit(Some(rows))))
    })?;
    Ok(BoosterFit {
        model: Py::new(py, PyModel(boosted.model))?,
        train_loss: boosted.train_loss,
        validation_loss: boosted.validation_loss,
        boosters: boosted.boosters.into_iter().map(Into::into).collect(),
    })
}
