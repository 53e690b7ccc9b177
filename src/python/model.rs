//! The fitted model, as a frozen class.

use ndarray::Array2;
use numpy::{IntoPyArray, PyArray1, PyArray2, PyReadonlyArray2};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyTuple};

use super::arrays::Blocks;
use super::{records, run};
use crate::memory::ensure_memory;
use crate::{Features, Kind, Model, OnnxTrees, Progress, PruneOn, Result, Rule, SavedModel};

/// About the most memory that saving a model, or exporting it to ONNX, takes as a multiple of the
/// size of its trees.
const SAVE_MEMORY_FACTOR: usize = 3;
const ONNX_MEMORY_FACTOR: usize = 32;

/// A booster's initial scores, and the name of its link.
type ScoresAndLink = (Vec<f64>, String);

#[pyclass(frozen, weakref, name = "Model", module = "forestrs._native")]
pub(super) struct PyModel(pub Model);

impl PyModel {
    /// Calls `job` on the rows, with no thread pool if they are few.
    fn on_rows<T: Send>(
        &self,
        py: Python,
        features: &Features,
        n_jobs: Option<i64>,
        job: impl FnOnce(&Features, &Progress) -> Result<T> + Send,
    ) -> PyResult<T> {
        if self.0.is_small_batch(features.n_rows()) {
            return Ok(py.detach(|| job(features, &Progress::default()))?);
        }
        run(py, n_jobs, None, |progress| job(features, progress))
    }

    fn outputs<'py>(
        &self,
        py: Python<'py>,
        features: &Features,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let job = |rows: &Features, progress: &Progress| {
            self.0.predict_with(rows, self.0.voting(), progress)
        };
        Ok(self.on_rows(py, features, n_jobs, job)?.into_pyarray(py))
    }
}

#[pymethods]
impl PyModel {
    #[new]
    fn new(py: Python, saved: &[u8]) -> PyResult<Self> {
        run(py, None, None, |_| Model::from_bytes(saved)).map(Self)
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((PyBytes::new(py, &run(py, None, None, |_| Ok(self.0.to_bytes()))?),))
    }

    /// Reads a saved file, and returns the model and the JSON text that describes it.
    #[staticmethod]
    fn from_bytes(py: Python, saved: &[u8]) -> PyResult<(Self, String)> {
        let (model, description) = run(py, None, None, |_| Model::from_described_bytes(saved))?;
        let description = SavedModel::completed(&model, description)?;
        // Compile the trees now, so that the workers that a server forks share one copy.
        py.detach(|| (model.bitset(), model.leaf_masks()));
        Ok((Self(model), description))
    }

    fn to_bytes<'py>(
        &self,
        py: Python<'py>,
        description: &str,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        ensure_memory([SAVE_MEMORY_FACTOR, self.0.trees.iter().map(|tree| tree.n_bytes()).sum()])?;
        let bytes = run(py, n_jobs, None, |_| Ok(self.0.to_described_bytes(description)))?;
        Ok(PyBytes::new(py, &bytes))
    }

    /// Each feature's number of levels, or `None` if it is numeric.
    #[getter]
    fn n_levels(&self) -> Vec<Option<u32>> {
        let n_levels = |kind: &Kind| match *kind {
            Kind::Numeric => None,
            Kind::Categorical { n_levels } => Some(n_levels),
        };
        self.0.kinds.iter().map(n_levels).collect()
    }

    /// How many numbers the model predicts for each row.
    #[getter]
    fn n_outputs(&self) -> usize {
        self.0.output.width()
    }

    #[getter]
    fn is_booster(&self) -> bool {
        self.0.additive.is_some()
    }

    fn onnx(&self, py: Python) -> PyResult<(OnnxTrees, Option<ScoresAndLink>)> {
        let additive = self.0.additive.as_ref();
        let scores_and_link = additive
            .map(|additive| (additive.initial_scores.clone(), format!("{:?}", additive.link)));
        ensure_memory([ONNX_MEMORY_FACTOR, self.0.trees.iter().map(|tree| tree.n_bytes()).sum()])?;
        Ok((py.detach(|| self.0.onnx_trees()), scores_and_link))
    }

    /// For each feature, whether any split reads it.
    fn used_features(&self) -> Vec<bool> {
        self.0.used_features()
    }

    fn __len__(&self) -> usize {
        self.0.trees().len()
    }

    fn joined(&self, others: Vec<Py<Self>>) -> PyResult<Self> {
        Ok(Self(self.0.joined(&others.iter().map(|other| &other.get().0).collect::<Vec<_>>())?))
    }

    fn member(&self, index: usize) -> PyResult<Self> {
        self.0.member(index).map(Self).ok_or_else(|| PyIndexError::new_err("no such tree"))
    }

    fn predict<'py>(
        &self,
        py: Python<'py>,
        blocks: Blocks,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        self.outputs(py, &blocks.features()?, n_jobs)
    }

    fn predict_records<'py>(
        &self,
        records: &Bound<'py, PyList>,
        keys: &Bound<'py, PyTuple>,
        fields: &Bound<'py, PyTuple>,
        convert: &Bound<'py, PyAny>,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let rows = records::read(records, keys, fields, convert)?;
        self.outputs(records.py(), &Features::from(rows.view()), n_jobs)
    }

    fn predict_raw<'py>(
        &self,
        py: Python<'py>,
        blocks: Blocks,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let job = |rows: &Features, progress: &Progress| self.0.predict_raw(rows, progress);
        Ok(self.on_rows(py, &blocks.features()?, n_jobs, job)?.into_pyarray(py))
    }

    /// Turns raw scores into predictions, by applying the inverse link.
    fn apply_link<'py>(
        &self,
        py: Python<'py>,
        raw: PyReadonlyArray2<f64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        Ok(self.0.apply_link(raw.as_array())?.into_pyarray(py))
    }

    fn rounds(&self, start: usize, end: usize) -> PyResult<Self> {
        self.0.rounds(start..end).map(Self).ok_or_else(|| PyIndexError::new_err("no such rounds"))
    }

    #[getter]
    fn n_rounds(&self) -> usize {
        self.0.n_rounds()
    }

    fn apply<'py>(
        &self,
        py: Python<'py>,
        blocks: Blocks,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<i64>>> {
        let job = |rows: &Features, progress: &Progress| self.0.apply(rows, progress);
        Ok(self.on_rows(py, &blocks.features()?, n_jobs, job)?.into_pyarray(py))
    }

    fn importances<'py>(
        &self,
        py: Python<'py>,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        Ok(run(py, n_jobs, None, |_| Ok(self.0.importances()))?.into_pyarray(py))
    }

    /// A row of alpha, leaves and training loss for each subtree.
    fn pruning_path<'py>(
        &self,
        py: Python<'py>,
        on: PruneOn,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let path = py.detach(|| self.0.pruning_path(on))?;
        let rows =
            path.iter().map(|subtree| [subtree.alpha, subtree.n_leaves as f64, subtree.loss]);
        Ok(Array2::from(rows.collect::<Vec<_>>()).into_pyarray(py))
    }

    fn prune(&self, py: Python, alphas: Vec<f64>, on: PruneOn) -> PyResult<Vec<Self>> {
        Ok(py.detach(|| self.0.prune(&alphas, on))?.into_iter().map(Self).collect())
    }

    /// The first tree, as the arguments of `forestrs.tree._structure.Tree`.
    fn structure<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        // These are the values that scikit-learn gives a leaf.
        const NO_CHILD: i64 = -1;
        const UNDEFINED: i8 = -2;
        let tree = &self.0.trees()[0];
        let stats = self.0.node_stats(tree)?;
        let nodes = 0..tree.n_nodes();
        let (fields, levels) = (PyDict::new(py), PyDict::new(py));
        for (side, name) in ["children_left", "children_right"].into_iter().enumerate() {
            let child =
                |node| tree.children(node).map_or(NO_CHILD, |children| children[side] as i64);
            fields.set_item(name, PyArray1::from_iter(py, nodes.clone().map(child)))?;
        }
        let mut features = vec![i64::from(UNDEFINED); nodes.len()];
        let mut thresholds = vec![f64::from(UNDEFINED); nodes.len()];
        let mut missing_left = vec![0u8; nodes.len()];
        for (node, split) in nodes.filter_map(|node| Some((node, tree.split(node)?))) {
            features[node] = split.feature as i64;
            missing_left[node] = split.missing_left.into();
            match split.rule {
                Rule::Threshold(threshold) => thresholds[node] = threshold,
                Rule::Levels(listed) => levels.set_item(node, listed)?,
            }
        }
        fields.set_item("feature", features.into_pyarray(py))?;
        fields.set_item("threshold", thresholds.into_pyarray(py))?;
        fields.set_item("missing_go_to_left", missing_left.into_pyarray(py))?;
        fields.set_item("listed_levels", levels)?;
        let n_rows = stats.n_rows.into_iter().map(i64::from);
        fields.set_item("n_node_samples", PyArray1::from_iter(py, n_rows))?;
        fields.set_item("weighted_n_node_samples", stats.weights.into_pyarray(py))?;
        fields.set_item("impurity", stats.impurities.into_pyarray(py))?;
        fields.set_item("value", stats.values.into_pyarray(py))?;
        fields.set_item("max_depth", tree.depth())?;
        Ok(fields)
    }
}
