//! The learners of trees and forests, with their parameters given as dictionaries.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray1};
use pyo3::prelude::*;

use super::data::{Data, Indices};
use super::holdout::PyGroups;
use super::model::{PyModel, prune_on, voting};
use super::run;
use crate::learn::Bootstrap;
use crate::{
    Criterion, Error, Fold, ForestParams, MAX_ROWS, Pick, Thresholds, TreeParams, Validated,
};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct TreeOptions {
    criterion: String,
    random_thresholds: bool,
    shuffle_levels: bool,
    max_bins: Option<usize>,
    max_depth: Option<usize>,
    max_leaf_nodes: Option<usize>,
    min_samples_split: usize,
    count_repeats: bool,
    min_samples_leaf: usize,
    min_weight_fraction_leaf: f64,
    min_impurity_decrease: f64,
    max_features: usize,
    monotonic: Vec<i8>,
    ccp_alpha: f64,
    prune_on_error: bool,
    seed: u64,
}

impl TreeOptions {
    fn params(&self) -> PyResult<TreeParams> {
        let criterion = match self.criterion.as_str() {
            "squared_error" | "friedman_mse" => Criterion::SquaredError,
            "poisson" => Criterion::Poisson,
            "absolute_error" => Criterion::AbsoluteError,
            "gini" => Criterion::Gini,
            "entropy" | "log_loss" => Criterion::Entropy,
            "misclassification" => Criterion::Misclassification,
            other => return Err(Error::Invalid(format!("unknown criterion {other:?}")).into()),
        };
        let searched = self.max_bins.map_or(Thresholds::All, Thresholds::Bucketed);
        Ok(TreeParams {
            criterion: Some(criterion),
            thresholds: if self.random_thresholds { Thresholds::Random } else { searched },
            shuffle_levels: self.shuffle_levels,
            max_depth: self.max_depth,
            max_leaf_nodes: self.max_leaf_nodes,
            min_samples_split: self.min_samples_split,
            count_repeats: self.count_repeats,
            min_samples_leaf: self.min_samples_leaf,
            min_weight_fraction_leaf: self.min_weight_fraction_leaf,
            min_impurity_decrease: self.min_impurity_decrease,
            max_features: Some(self.max_features),
            monotonic: self.monotonic.clone(),
            ccp_alpha: self.ccp_alpha,
            prune_on: prune_on(self.prune_on_error),
            seed: self.seed,
        })
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct ForestOptions {
    tree: TreeOptions,
    n_trees: usize,
    bootstrap: bool,
    max_samples: Option<usize>,
    balance: bool,
    out_of_bag: bool,
    hard_voting: bool,
    keep_targets: bool,
    /// If given, only the trees from this index on are grown.
    first: Option<usize>,
    start: Option<Py<PyModel>>,
}

#[pyfunction]
pub(super) fn fit_tree(
    py: Python,
    data: Data,
    options: TreeOptions,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<PyModel> {
    let (features, params) = (data.blocks.features()?, options.params()?);
    let data = data.dataset(&features)?;
    run(py, n_jobs, Some(&watch), |progress| params.fit(&data, progress)).map(PyModel)
}

/// The features for a node, the rows in a leaf, and whether trees should see more rows.
#[pyfunction]
pub(super) fn pilot_forest(
    py: Python,
    data: Data,
    groups: Option<&PyGroups>,
    options: TreeOptions,
    tries_leaves: bool,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(usize, usize, bool)> {
    let (features, params) = (data.blocks.features()?, options.params()?);
    let data = data.dataset(&features)?;
    let best = run(py, n_jobs, Some(&watch), |progress| {
        params.pilot(&data, groups.map(|groups| &groups.0), tries_leaves, progress)
    })?;
    Ok((best.max_features, best.min_samples_leaf, best.wants_more_rows))
}

/// The pruned tree, its row, and a table of alpha, leaves, training loss, held-out loss and error.
#[pyfunction]
pub(super) fn fit_pruned_tree<'py>(
    py: Python<'py>,
    data: Data,
    options: TreeOptions,
    folds: Vec<(Indices, Indices)>,
    one_standard_error: bool,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, usize, Bound<'py, PyArray2<f64>>)> {
    let (features, params) = (data.blocks.features()?, options.params()?);
    let data = data.dataset(&features)?;
    let folds = folds
        .iter()
        .map(|(train, test)| Ok(Fold { train: train.as_slice()?, test: test.as_slice()? }));
    let folds: Vec<_> = folds.collect::<PyResult<_>>()?;
    let pick = if one_standard_error { Pick::OneStandardError } else { Pick::Minimum };
    let tree =
        run(py, n_jobs, Some(&watch), |progress| params.fit_pruned(&data, &folds, pick, progress))?;
    let rows = tree.table.iter().map(|Validated { subtree, loss, standard_error }| {
        [subtree.alpha, subtree.n_leaves as f64, subtree.loss, *loss, *standard_error]
    });
    Ok((PyModel(tree.model), tree.chosen, Array2::from(rows.collect::<Vec<_>>()).into_pyarray(py)))
}

/// A forest's draws, made again.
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

    fn copies<'py>(&self, py: Python<'py>, index: usize) -> Bound<'py, PyArray1<u32>> {
        let mut copies = Vec::new();
        self.0.draw(index, &mut copies);
        copies.into_pyarray(py)
    }
}

/// The predictions, the curve, and for one numeric target the squares.
type OutOfBagArrays<'py> = (Matrix<'py>, Bound<'py, PyArray1<f64>>, Option<(f64, Matrix<'py>)>);
pub(super) type Matrix<'py> = Bound<'py, PyArray2<f64>>;

#[pyfunction]
pub(super) fn fit_forest<'py>(
    py: Python<'py>,
    data: Data,
    options: ForestOptions,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, Option<OutOfBagArrays<'py>>)> {
    let ForestOptions { n_trees, bootstrap, max_samples, balance, .. } = options;
    let out_of_bag = options.out_of_bag.then(|| voting(options.hard_voting));
    let params = ForestParams {
        tree: options.tree.params()?,
        n_trees,
        bootstrap,
        max_samples,
        balance,
        out_of_bag,
        keep_targets: options.keep_targets,
    };
    let (features, start) = (data.blocks.features()?, options.start.as_ref().map(|m| &m.get().0));
    let data = data.dataset(&features)?;
    if let Some(first) = options.first {
        let part =
            run(py, n_jobs, Some(&watch), |progress| params.fit_from(first, &data, progress))?;
        return Ok((PyModel(part), None));
    }
    let forest = run(py, n_jobs, Some(&watch), |progress| params.extend(start, &data, progress))?;
    let squares = forest.squares.map(|(centre, squares)| (centre, squares.into_pyarray(py)));
    let arrays = forest
        .out_of_bag
        .map(|o| (o.predictions.into_pyarray(py), o.curve.into_pyarray(py), squares));
    Ok((PyModel(forest.model), arrays))
}
