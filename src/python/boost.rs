//! The booster's learner.

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;

use super::data::Data;
use super::holdout::{GivenHoldOut, read_hold_out};
use super::model::PyModel;
use super::run;
use crate::{BoostParams, Boosted, Error, Loss, Offset, Validation};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(super) struct BoostOptions {
    loss: String,
    quantile: f64,
    n_rounds: usize,
    learning_rate: f64,
    rate_rises: bool,
    depth_decay: f64,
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
    min_rounds: usize,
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
            rate_rises: self.rate_rises,
            depth_decay: self.depth_decay,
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
            min_rounds: self.min_rounds,
            random_thresholds: self.random_thresholds,
            free_levels: self.free_levels,
        })
    }
}

type WithOffset<'py> = (Data<'py>, Option<PyReadonlyArray2<'py, f64>>);

type Curve = Vec<f64>;

fn with_offset<T>(
    (data, offset): &WithOffset,
    job: impl FnOnce(Offset) -> PyResult<T>,
) -> PyResult<T> {
    let features = data.blocks.features()?;
    job(Offset { data: &data.dataset(&features)?, offset: offset.as_ref().map(|o| o.as_array()) })
}

/// Other rows, or the places of some training rows.
#[derive(FromPyObject)]
pub(super) enum Watched<'py> {
    HeldOut(GivenHoldOut<'py>),
    Apart(WithOffset<'py>),
}

/// The mean of boosters. Gives the model, the training and validation loss of each new round, and
/// the rounds that each booster kept.
#[pyfunction]
pub(super) fn fit_booster(
    py: Python,
    train: WithOffset,
    validation: Option<Watched>,
    members: Vec<BoostOptions>,
    start: Option<&PyModel>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<(PyModel, Curve, Curve, Vec<usize>)> {
    let members: Vec<_> = members.iter().map(BoostOptions::params).collect::<PyResult<_>>()?;
    let fit = |validation: Validation| {
        with_offset(&train, |train| {
            run(py, n_jobs, Some(&watch), |progress| {
                Boosted::average(&members, start.map(|model| &model.0), train, validation, progress)
            })
        })
    };
    let (boosted, n_rounds) = match &validation {
        None => fit(Validation::None),
        Some(Watched::HeldOut(rows)) => fit(Validation::Purged(&read_hold_out(rows)?)),
        Some(Watched::Apart(rows)) => with_offset(rows, |rows| fit(Validation::Apart(rows))),
    }?;
    Ok((PyModel(boosted.model), boosted.train_loss, boosted.validation_loss, n_rounds))
}

/// `plan` is each fold's rows, and the places in the average. Gives each kind's places, and its
/// held-out losses on each fold.
#[pyfunction]
pub(super) fn pilot_boosters(
    py: Python,
    train: WithOffset,
    plan: (Vec<GivenHoldOut>, usize),
    kinds: Vec<BoostOptions>,
    start: Option<&PyModel>,
    n_jobs: Option<i64>,
    watch: Py<PyAny>,
) -> PyResult<Vec<(usize, Vec<Curve>)>> {
    let kinds: Vec<_> = kinds.iter().map(BoostOptions::params).collect::<PyResult<_>>()?;
    let folds: Vec<_> = plan.0.iter().map(read_hold_out).collect::<PyResult<_>>()?;
    let (plan, start) = ((&folds[..], plan.1), start.map(|model| &model.0));
    let trials = with_offset(&train, |train| {
        let job = |progress: &_| BoostParams::pilot(&kinds, plan, start, train, progress);
        run(py, n_jobs, Some(&watch), job)
    })?;
    Ok(trials.into_iter().map(|trial| (trial.n_places, trial.losses)).collect())
}

/// Whether a few of the targets lie far beyond all others.
#[pyfunction]
pub(super) fn has_wild_values(targets: PyReadonlyArray1<f64>) -> bool {
    crate::learn::has_wild_values(targets.as_array().to_vec())
}
