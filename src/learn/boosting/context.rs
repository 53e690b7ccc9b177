//! What all boosters on the same rows share.

use ndarray::ArrayView2;

use super::{BoostParams, BoosterSettings};
use crate::data::{Binned, Dataset, MAX_ROWS, Table};
use crate::error::ensure;
use crate::grow::histogram::Constraints;
use crate::learn::monotone;
use crate::memory::ensure_memory;
use crate::model::{Additive, Criterion, Model, Output, Voting};
use crate::objective::{Objective, Scores};
use crate::split::{Binning, HistogramLayout};
use crate::{Error, Progress, Result};

/// The memory for one raw score, its copy and its gradient pair.
const BYTES_PER_SCORE: usize = 24;
/// The memory that a row takes besides its scores.
const BYTES_PER_ROW: usize = 32;

pub(crate) struct Context<'a> {
    pub params: &'a BoostParams,
    pub objective: &'a dyn Objective,
    pub data: &'a Dataset<'a>,
    pub table: &'a Table,
    pub layout: HistogramLayout,
    /// The number of rows of positive weight, over all workers.
    pub n_rows: usize,
    /// The initial scores, and any rounds that a warm start keeps.
    pub model: Model,
    pub progress: &'a Progress,
}

impl<'a> Context<'a> {
    /// The context of these boosters, and the rows' scores before their first round. `params` must
    /// have been checked, and `binned` must be the encoding of `data`.
    pub fn new(
        params: &'a BoostParams,
        boosters: &[BoosterSettings],
        start: Option<&Model>,
        data: &'a Dataset<'a>,
        binned: &'a Binned,
        progress: &'a Progress,
    ) -> Result<(Self, Scores<'a>)> {
        let objective = params.objective_for(data.target);
        let table = &binned.table;
        let mut scores = offset_scores(objective, data)?;
        let model = start.cloned().map_or_else(|| initial_model(params, data, &scores), Ok)?;
        add_predictions(&mut scores, objective, &model, data, progress)?;
        let n_rows = data.communicator.count(table.n_rows);
        ensure!(n_rows <= MAX_ROWS, "X has {n_rows} rows; give at most {MAX_ROWS}");
        let binning = match params.max_bins {
            None => Binning::Never,
            Some(_) if data.communicator.is_local() => Binning::WhereFaster,
            Some(_) => Binning::Always,
        };
        let min_leaf_rows =
            boosters.iter().map(|booster| booster.min_samples_leaf).min().unwrap_or(1);
        let layout = HistogramLayout::new(table, binning, min_leaf_rows, n_rows)?;
        Ok((Self { params, objective, data, table, layout, n_rows, model, progress }, scores))
    }

    /// The feature sampling, interaction and monotonic constraints of a booster whose nodes each
    /// draw `max_features` features.
    pub(super) fn constraints(&self, max_features: usize) -> Result<Constraints> {
        let n_features = self.data.kinds.len();
        let mut sets = self.params.interactions.clone();
        if !sets.is_empty() {
            let mut is_named = vec![false; n_features];
            sets.iter().flatten().for_each(|&feature| is_named[feature] = true);
            sets.push((0..n_features).filter(|&feature| !is_named[feature]).collect());
        }
        let directions = monotone::checked(&self.params.monotonic, self.data)?.to_vec();
        Ok(Constraints {
            n_features,
            share_drawn: max_features as f64 / n_features as f64,
            sets,
            directions,
        })
    }
}

/// A model without trees, which predicts the best constant.
fn initial_model(params: &BoostParams, data: &Dataset, offsets: &Scores) -> Result<Model> {
    let objective = params.objective_for(data.target);
    let output = Output::of(data.target);
    let initial_scores = match params.start_from_zero {
        true => vec![0.0; offsets.n_outputs()],
        false => objective.initial_scores(offsets),
    };
    let additive = Additive::new(initial_scores, objective.link());
    ensure!(
        additive.has_shape_of(output) && additive.initial_scores.len() == offsets.n_outputs(),
        "the link or the number of outputs of {objective:?} does not suit this target"
    );
    ensure!(
        offsets.n_outputs() == 1 || objective.leaf_refit().is_none(),
        "only one output's leaves can be refitted"
    );
    Ok(Model {
        trees: Vec::new(),
        kinds: data.kinds[..].into(),
        output,
        criterion: Criterion::SquaredError,
        voting: Voting::Soft,
        additive: Some(additive),
    })
}

/// Raw scores that hold the dataset's offsets, or zero.
pub(super) fn offset_scores<'a>(
    objective: &dyn Objective,
    data: &Dataset<'a>,
) -> Result<Scores<'a>> {
    let shape @ (n_rows, n_outputs) = (data.features.n_rows(), objective.n_outputs(data.target));
    ensure_memory([n_rows, BYTES_PER_SCORE * n_outputs + BYTES_PER_ROW])?;
    let mut scores = Scores::new(data, n_outputs);
    if let Some(offset) = data.offset {
        let matrix = ArrayView2::from_shape(shape, offset)
            .ok()
            .filter(|matrix| matrix.len() == offset.len());
        let found = (n_rows, offset.len() / n_rows);
        scores.add(matrix.ok_or_else(|| {
            Error::Invalid(format!("offset has shape {found:?}, and needs {shape:?}"))
        })?);
    }
    Ok(scores)
}

/// Adds a model's raw predictions for `data` to the scores of its rows.
pub(super) fn add_predictions(
    scores: &mut Scores,
    objective: &dyn Objective,
    model: &Model,
    data: &Dataset,
    progress: &Progress,
) -> Result<()> {
    ensure!(
        (model.output, &model.kinds[..]) == (Output::of(data.target), &data.kinds[..])
            && model.additive.as_ref().is_some_and(|additive| additive.link == objective.link()),
        "warm_start and validation need the features, classes and link of the first fit"
    );
    scores.add(model.predict_raw(data.features, progress)?.view());
    Ok(())
}
