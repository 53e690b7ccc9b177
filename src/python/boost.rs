//! The booster's learner.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::fit::Data;
use super::model::PyModel;
use super::run;
use crate::{BoostParams, Boosted, Error, Loss, Member, Offset, Validation};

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
    patience_share: f64,
    random_thresholds: bool,
    free_levels: usize,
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
            patience_share: self.patience_share,
            random_thresholds: self.random_thresholds,
            free_levels: self.free_levels,
        })
    }
}

type WithOffset<'py> = (Data<'py>, Option<PyReadonlyArray2<'py, f64>>);

type Curve = Vec<f64>;

/// The mean of boosters, each with any rows that it holds out. Gives the model, the training and
/// validation loss of each new round, and the rounds that each booster kept.
#[pyfunction]
pub(super) fn fit_booster(
    py: Python,
    train: WithOffset,
    validation: Option<WithOffset>,
    members: Vec<(BoostOptions, Option<PyReadonlyArray1<u32>>)>,
    start: Option<&PyModel>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, Curve, Curve, Vec<usize>)> {
    let sets: Vec<_> = [Some(&train), validation.as_ref()].into_iter().flatten().collect();
    let features = sets.iter().map(|(data, _)| data.blocks.features());
    let features: Vec<_> = features.collect::<crate::Result<_>>()?;
    let datasets = sets.iter().zip(&features).map(|((data, _), features)| data.dataset(features));
    let datasets: Vec<_> = datasets.collect::<PyResult<_>>()?;
    let offsets = sets.iter().map(|(_, offset)| offset.as_ref().map(|offset| offset.as_array()));
    let sets: Vec<_> =
        datasets.iter().zip(offsets).map(|(data, offset)| Offset { data, offset }).collect();
    let apart = sets.get(1).copied().map_or(Validation::None, Validation::Apart);
    let members = members.iter().map(|(options, held_out)| {
        let held_out = held_out.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let validation = held_out.map_or(apart, Validation::HeldOut);
        Ok(Member { params: options.params()?, validation })
    });
    let members: Vec<_> = members.collect::<PyResult<_>>()?;
    let (boosted, n_rounds) = run(py, n_jobs, Some(&watch), |progress| {
        Boosted::average(&members, start.map(|model| &model.0), sets[0], progress)
    })?;
    Ok((PyModel(boosted.model), boosted.train_loss, boosted.validation_loss, n_rounds))
}
