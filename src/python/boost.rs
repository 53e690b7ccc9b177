//! The booster's learner.

use numpy::PyReadonlyArray2;
use pyo3::prelude::*;

use super::fit::Data;
use super::model::PyModel;
use super::run;
use crate::{BoostParams, Error, Loss, Offset};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct BoostOptions {
    loss: String,
    quantile: f64,
    n_rounds: usize,
    learning_rate: f64,
    max_leaf_nodes: Option<usize>,
    max_depth: Option<usize>,
    min_samples_leaf: usize,
    l2_regularization: f64,
    subsample: f64,
    max_features: f64,
    max_bins: Option<usize>,
    monotonic: Vec<i8>,
    interactions: Vec<Vec<usize>>,
    start_from_zero: bool,
    patience: Option<usize>,
    tolerance: f64,
    seed: u64,
    start: Option<Py<PyModel>>,
}

impl BoostOptions {
    fn params(&self) -> PyResult<BoostParams> {
        let loss = match self.loss.as_str() {
            "squared_error" => Loss::SquaredError,
            "absolute_error" => Loss::AbsoluteError,
            "huber" => Loss::Huber(self.quantile),
            "quantile" => Loss::Quantile(self.quantile),
            "poisson" => Loss::Poisson,
            "gamma" => Loss::Gamma,
            "log_loss" => Loss::LogLoss,
            other => return Err(Error::Invalid(format!("unknown loss {other:?}")).into()),
        };
        Ok(BoostParams {
            loss: Some(loss),
            n_rounds: self.n_rounds,
            learning_rate: self.learning_rate,
            max_leaf_nodes: self.max_leaf_nodes,
            max_depth: self.max_depth,
            min_samples_leaf: self.min_samples_leaf,
            l2_regularization: self.l2_regularization,
            subsample: self.subsample,
            max_features: self.max_features,
            max_bins: self.max_bins,
            monotonic: self.monotonic.clone(),
            interactions: self.interactions.clone(),
            start_from_zero: self.start_from_zero,
            patience: self.patience,
            tolerance: self.tolerance,
            seed: self.seed,
        })
    }
}

type WithOffset<'py> = (Data<'py>, Option<PyReadonlyArray2<'py, f64>>);

/// The model, and the training and validation loss of each new round.
#[pyfunction]
pub(super) fn fit_booster(
    py: Python,
    train: WithOffset,
    validation: Option<WithOffset>,
    options: BoostOptions,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, Vec<f64>, Vec<f64>)> {
    let (params, start) = (options.params()?, options.start.as_ref().map(|model| &model.get().0));
    let sets: Vec<_> = [Some(&train), validation.as_ref()].into_iter().flatten().collect();
    let features = sets.iter().map(|(data, _)| data.blocks.features());
    let features: Vec<_> = features.collect::<crate::Result<_>>()?;
    let datasets = sets.iter().zip(&features).map(|((data, _), features)| data.dataset(features));
    let datasets: Vec<_> = datasets.collect::<PyResult<_>>()?;
    let offsets = sets.iter().map(|(_, offset)| offset.as_ref().map(|offset| offset.as_array()));
    let sets: Vec<_> =
        datasets.iter().zip(offsets).map(|(data, offset)| Offset { data, offset }).collect();
    let boosted = run(py, n_jobs, Some(&watch), |progress| {
        params.extend(start, sets[0], sets.get(1).copied(), progress)
    })?;
    Ok((PyModel(boosted.model), boosted.train_loss, boosted.validation_loss))
}
